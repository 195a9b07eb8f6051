"""Pretrains a tiny Llama. Kill it, and run it again on any number of ranks and with another mix.

It needs a server whose data root has the files that the specs name. In this folder:

torchrun --nproc-per-node 2 pretrain.py mix.yaml
torchrun --nproc-per-node 3 pretrain.py later-mix.yaml
"""

import os
import sys
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as dist
from transformers import LlamaConfig, LlamaForCausalLM

from feedline import Client
from feedline.torch import TorchLoader, padding_free

STEPS, SAVE_EVERY, CHECKPOINT = 12, 3, Path("checkpoint.pt")
SHAPE = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}

if on_gpu := torch.cuda.is_available():
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
device = "cuda" if on_gpu else "cpu"
dist.init_process_group("nccl" if on_gpu else "gloo")

client, spec = Client(), Path(sys.argv[1])
client.put(spec.stem, spec)  # Only files that no earlier mix had are tokenised.
loader = TorchLoader(client.loader(spec.stem), device)
llama = LlamaForCausalLM(LlamaConfig(vocab_size=50_257, **SHAPE))
model = torch.nn.parallel.DistributedDataParallel(llama.to(device))
optimizer = torch.optim.AdamW(model.parameters(), 3e-3)

step = 0
if CHECKPOINT.exists():
    saved = torch.load(CHECKPOINT, map_location=device)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    loader.load_state_dict(saved["loader"], allow_data_change=True)
    step = saved["step"]

for batch in islice(loader.forever(), STEPS - step):
    loss = model(**padding_free(batch)).loss
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    step += 1
    if step % SAVE_EVERY == 0 and dist.get_rank() == 0:
        parts = {"model": model, "optimizer": optimizer, "loader": loader}
        torch.save(
            {name: part.state_dict() for name, part in parts.items()} | {"step": step}, "partial.pt"
        )
        Path("partial.pt").replace(CHECKPOINT)
        rows = {name: member["samples"] for name, member in loader.consumed().items()}
        print(f"step {step}: loss {loss.item():.2f}, rows so far {rows}", flush=True)

dist.destroy_process_group()
