"""Trains and evaluates on any number of ranks.

torchrun --nproc-per-node 3 examples/trainers/with_ddp.py
"""

import os

import torch
import torch.distributed as dist
from shapes import network, served

from feedline.torch import TorchLoader

if on_gpu := torch.cuda.is_available():
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
device = "cuda" if on_gpu else "cpu"
dist.init_process_group("nccl" if on_gpu else "gloo")

model = torch.nn.parallel.DistributedDataParallel(network().to(device))
optimizer = torch.optim.Adam(model.parameters(), 3e-3)
client = served()
train = TorchLoader(client.loader("shapes-train"), device)  # It finds its rank by itself.
evaluation = TorchLoader(client.loader("shapes-eval"), device)

for epoch in range(2):
    for batch in train:  # Every rank takes the same number of steps, so none is left waiting.
        loss = torch.nn.functional.cross_entropy(model(batch["image"]), batch["label"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    counts = torch.zeros(2, dtype=torch.int64, device=device)
    with torch.no_grad():
        for batch in evaluation:
            right = model(batch["image"]).argmax(1) == batch["label"]
            counts += torch.stack([(right & batch.valid).sum(), batch.valid.sum()])
    dist.all_reduce(counts)
    if dist.get_rank() == 0:
        print(f"epoch {epoch}: {counts[0]} of {counts[1]} right")

dist.destroy_process_group()
