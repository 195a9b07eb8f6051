"""The loader is sharded already, so Accelerate prepares only the model and the optimizer.

accelerate launch examples/trainers/with_accelerate.py
"""

import torch
from accelerate import Accelerator
from shapes import network, served

from feedline.torch import TorchLoader

accelerator = Accelerator()
model = network()
model, optimizer = accelerator.prepare(model, torch.optim.Adam(model.parameters(), 3e-3))
client = served()
train = TorchLoader(client.loader("shapes-train"), accelerator.device)
evaluation = TorchLoader(client.loader("shapes-eval"), accelerator.device)
accelerator.register_for_checkpointing(train)  # For save_state and load_state.

for epoch in range(2):
    for batch in train:
        loss = torch.nn.functional.cross_entropy(model(batch["image"]), batch["label"])
        optimizer.zero_grad()
        accelerator.backward(loss)
        optimizer.step()
    accelerator.save_state("checkpoint")

    results = []
    with torch.no_grad():
        for batch in evaluation:
            right = model(batch["image"]).argmax(1) == batch["label"]
            right, valid = accelerator.gather((right, batch.valid))  # `last: pad` evens the sizes.
            results += right[valid].tolist()
    accelerator.print(f"epoch {epoch}: {sum(results)} of {len(results)} right")

accelerator.end_training()
