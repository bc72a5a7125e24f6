"""Trains under torchrun, and saves with torch.distributed.checkpoint: one shard for each rank."""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from regression import SAVE_EVERY, STEPS, batch, fingerprint, loss, new_model
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.nn.parallel import DistributedDataParallel


def train(rank: int, ranks: int, resume: str | None) -> None:
    model = DistributedDataParallel(new_model())
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    torch.manual_seed(rank)
    rng = f"rng_{rank}"

    def state_at(step: int) -> dict[str, Any]:
        weights, moments = get_state_dict(model, optimizer)
        return {"model": weights, "optimizer": moments, rng: torch.get_rng_state(), "step": step}

    done = 0
    if resume:
        state = state_at(0)
        dcp.load(state, checkpoint_id=resume)
        set_state_dict(
            model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
        )
        torch.set_rng_state(state[rng])
        done = state["step"]
    if rank == 0:
        print(f"starting from step {done}")

    for step in range(done + 1, STEPS + 1):
        optimizer.zero_grad()
        loss(model, batch(step * ranks + rank)).backward()
        optimizer.step()
        if step % SAVE_EVERY == 0:
            dcp.save(state_at(step), checkpoint_id=f"out/step-{step}")

    dcp.save(model.module.state_dict(), checkpoint_id="out/export")
    if rank == 0:
        print(f"final weights {fingerprint(model)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--resume")
    args = parser.parse_args()

    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    # The default, a TCP store, would listen on every interface.
    rendezvous_file = Path("process-group").absolute().as_uri()
    dist.init_process_group("gloo", rendezvous_file, rank=rank, world_size=ranks)
    # The model must be freed before the group: freeing it afterwards can deadlock in gloo.
    train(rank, ranks, args.resume)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
