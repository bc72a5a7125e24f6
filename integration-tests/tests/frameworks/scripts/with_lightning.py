"""Trains with Lightning, and resumes from `last.ckpt` if there is one."""

import argparse

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from regression import SAVE_EVERY, STEPS, batch, fingerprint, loss, new_model
from torch.utils.data import DataLoader


class Regressor(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        # Lightning does not save the state of the random generator.
        self.model = new_model(dropout=0)

    def on_train_start(self) -> None:
        print(f"starting from step {self.global_step}")

    def training_step(self, inputs: torch.Tensor) -> torch.Tensor:
        value = loss(self.model, inputs)
        self.log("loss", value)
        return value

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=1e-2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--link-last", action="store_true")
    parser.add_argument("--monitor", action="store_true")
    args = parser.parse_args()

    module = Regressor()
    saver = ModelCheckpoint(
        "out/checkpoints",
        monitor="loss" if args.monitor else None,
        save_last="link" if args.link_last else True,
    )
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=STEPS // SAVE_EVERY,
        callbacks=[saver],
        logger=CSVLogger("out"),
        log_every_n_steps=SAVE_EVERY,
        enable_progress_bar=False,
    )
    epoch = DataLoader([batch(seed) for seed in range(SAVE_EVERY)], batch_size=None)
    trainer.fit(module, epoch, ckpt_path="last")
    trainer.save_checkpoint("out/final.ckpt", weights_only=True)
    print(f"final weights {fingerprint(module)}")


if __name__ == "__main__":
    main()
