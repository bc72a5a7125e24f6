"""Saves bf16 weights after each small step, in the way that the argument names.

It goes on after a save only once the file `go-<step>` exists, so that a test can look at each.
"""

import shutil
import sys
import time
from pathlib import Path

import torch
import torch.distributed.checkpoint as distributed
from safetensors.torch import save_file
from torch import nn

OUT = Path("out")


def save(way: str, weights: dict[str, torch.Tensor], step: int) -> None:
    folder = OUT / f"step-{step}"
    if way == "overwrite":
        # The list makes the pickle longer each time, which moves every tensor.
        torch.save({"log": list(range(100 * step)), "model": weights}, OUT / "last.pt")
    elif way == "rotate":
        folder.mkdir()
        save_file(weights, folder / "model.safetensors")
        shutil.rmtree(OUT / f"step-{step - 1}", ignore_errors=True)
    else:
        distributed.save(weights, checkpoint_id=folder, no_dist=True)


def main() -> None:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(700, 1000), nn.Tanh(), nn.Linear(1000, 700))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6)
    OUT.mkdir(exist_ok=True)
    for step in (1, 2, 3):
        inputs = torch.randn(8, 700)
        optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs), inputs).backward()
        optimizer.step()
        save(sys.argv[1], {name: it.bfloat16() for name, it in model.state_dict().items()}, step)
        while not Path(f"go-{step}").exists():
            time.sleep(0.02)


if __name__ == "__main__":
    main()
