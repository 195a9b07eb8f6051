"""Kill this at any time and run it again: it ends with the same weights as an unbroken run.

python examples/trainers/resume.py
"""

from pathlib import Path

import torch
from shapes import network, served

from feedline.torch import TorchLoader

EPOCHS, CHECKPOINT = 3, Path("checkpoint.pt")

torch.manual_seed(0)
torch.backends.cudnn.deterministic = True
device = "cuda" if torch.cuda.is_available() else "cpu"
model = network().to(device)
optimizer = torch.optim.Adam(model.parameters(), 3e-3)
loader = TorchLoader(served().loader("shapes-train"), device)
parts = {"model": model, "optimizer": optimizer, "loader": loader}

if CHECKPOINT.exists():
    for name, state in torch.load(CHECKPOINT).items():
        parts[name].load_state_dict(state)

for _ in range(loader.epoch, EPOCHS):
    for batch in loader:
        loss = torch.nn.functional.cross_entropy(model(batch["image"]), batch["label"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if batch.step % 5 == 0 or batch.step == len(loader) - 1:
            torch.save({name: part.state_dict() for name, part in parts.items()}, "partial.pt")
            Path("partial.pt").replace(CHECKPOINT)
            print(f"epoch {batch.epoch}, step {batch.step}: loss {loss.item():.3f}", flush=True)
