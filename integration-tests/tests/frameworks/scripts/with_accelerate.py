"""Trains with accelerate, which names its checkpoints and resumes from the highest number."""

from pathlib import Path

import torch
from accelerate import Accelerator
from accelerate.utils import ProjectConfiguration
from regression import SAVE_EVERY, STEPS, batch, fingerprint, loss, new_model


class Progress:
    step = 0

    def state_dict(self) -> dict[str, int]:
        return {"step": self.step}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.step = state["step"]


def main() -> None:
    project = ProjectConfiguration("out", automatic_checkpoint_naming=True, total_limit=2)
    accelerator = Accelerator(cpu=True, project_config=project)
    model = new_model()
    model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), lr=1e-2))
    progress = Progress()
    accelerator.register_for_checkpointing(progress)
    if Path("out/checkpoints").is_dir():
        accelerator.load_state()
        # Without this, accelerate would number its checkpoints from 0 again.
        project.iteration = progress.step // SAVE_EVERY
    print(f"starting from step {progress.step}")

    while progress.step < STEPS:
        progress.step += 1
        optimizer.zero_grad()
        accelerator.backward(loss(model, batch(progress.step)))
        optimizer.step()
        if progress.step % SAVE_EVERY == 0:
            accelerator.save_state()

    accelerator.save_model(model, "out")
    print(f"final weights {fingerprint(model)}")


if __name__ == "__main__":
    main()
