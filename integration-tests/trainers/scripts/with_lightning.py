"""Trains with Lightning in its default folders, and keeps both the best and the last checkpoint."""

import os

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from progress import report
from torch.utils.data import DataLoader

EPOCHS = 12
STEPS_PER_EPOCH = 4


class Regressor(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)

    def on_train_start(self) -> None:
        report(f"starting from step {self.global_step}")

    def on_train_epoch_start(self) -> None:
        report(f"reached step {self.global_step}")

    def training_step(self, inputs: torch.Tensor) -> torch.Tensor:
        return (self.layer(inputs) - 1).square().mean()

    def validation_step(self, inputs: torch.Tensor) -> None:
        # This stands for a model that overfits after its second epoch.
        self.log("val_loss", float(abs(self.current_epoch - 1)))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=1e-2)


def main() -> None:
    trainer = lightning.Trainer(
        default_root_dir="out",
        accelerator="cpu",
        max_epochs=EPOCHS,
        # With save_last on the first callback, last.ckpt would stop when the best does.
        callbacks=[ModelCheckpoint(monitor="val_loss"), ModelCheckpoint(filename="last")],
        log_every_n_steps=STEPS_PER_EPOCH,
        enable_progress_bar=False,
    )
    data = DataLoader(torch.randn(STEPS_PER_EPOCH, 8))
    trainer.fit(Regressor(), data, data, ckpt_path=os.environ.get("CKPTSYNC_RESUME"))
    report(f"finished at step {trainer.global_step}")


if __name__ == "__main__":
    main()
