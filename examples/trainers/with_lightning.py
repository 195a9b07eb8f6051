"""Lightning sets the epoch, moves the batch, and keeps the loader's state in its checkpoints.

python examples/trainers/with_lightning.py
"""

import lightning
import torch
from shapes import network, served

from feedline.torch import TorchLoader


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = network()

    def train_dataloader(self):
        return TorchLoader(served().loader("shapes-train"), self.device)

    def val_dataloader(self):
        # As a field, `valid` outlasts the plugins and wrappers that rebuild a batch.
        return TorchLoader(served().loader("shapes-eval", id_fields=True), self.device)

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self.network(batch["image"]), batch["label"])

    def on_validation_epoch_start(self):
        self.counts = torch.zeros(2, dtype=torch.int64, device=self.device)

    def validation_step(self, batch):
        right = self.network(batch["image"]).argmax(1) == batch["label"]
        self.counts += torch.stack([(right & batch["valid"]).sum(), batch["valid"].sum()])

    def on_validation_epoch_end(self):
        right, seen = self.trainer.strategy.reduce(self.counts, reduce_op="sum").tolist()
        if not self.trainer.sanity_checking:
            self.print(f"epoch {self.current_epoch}: {right} of {seen} right")

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 3e-3)


if __name__ == "__main__":
    lightning.Trainer(max_epochs=2, logger=False, enable_progress_bar=False).fit(Classifier())
