"""Saves and resumes as timm's own train.py does, keeping the best two epochs and the last."""

import os

import timm
import torch
from progress import report
from timm.models import resume_checkpoint
from timm.utils import CheckpointSaver, update_summary

EPOCHS = 8


def main() -> None:
    os.makedirs("out", exist_ok=True)
    model = timm.create_model("test_resnet", num_classes=2)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-2, momentum=0.9)
    saver = CheckpointSaver(model, optimizer, checkpoint_dir="out", decreasing=True, max_history=2)
    first_epoch = 0
    if resume := os.environ.get("CKPTSYNC_RESUME"):
        first_epoch = resume_checkpoint(model, resume, optimizer)
        saver.load_state_dict_from_checkpoint(resume)
    report(f"starting from epoch {first_epoch}")

    for epoch in range(first_epoch, EPOCHS):
        report(f"reached epoch {epoch}")
        optimizer.zero_grad()
        loss = model(torch.randn(2, 3, 32, 32)).square().mean()
        loss.backward()
        optimizer.step()
        # This stands for a model that overfits after its second epoch.
        eval_loss = float(abs(epoch - 1))
        metrics = {"loss": loss.item()}, {"loss": eval_loss}
        update_summary(epoch, *metrics, "out/summary.csv", write_header=epoch == 0)
        saver.save_checkpoint(epoch, eval_loss)
    report(f"finished, and the best epoch is {saver.best_epoch}")


if __name__ == "__main__":
    main()
