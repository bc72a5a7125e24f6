#!/usr/bin/env python3
"""A small trainer whose model is sharded over all ranks with FSDP. It runs on CPUs, under torchrun.

Each rank saves its shard into OUT/step-N/ with torch.distributed.checkpoint. After SIGTERM or
SIGUSR1 it saves its current step and stops. A resumed run ends on the same weights as an
uninterrupted one with the same number of ranks.
"""

from __future__ import annotations

import argparse
import hashlib
import os
import signal
import time
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

WIDTH = 512


def new_model() -> nn.Module:
    torch.manual_seed(0)
    layers = [nn.Linear(8, WIDTH), nn.Tanh(), nn.Linear(WIDTH, WIDTH), nn.Tanh()]
    model = nn.Sequential(*layers, nn.Linear(WIDTH, 8))
    return fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))


def loss(model: nn.Module, step: int) -> torch.Tensor:
    seed = step * dist.get_world_size() + dist.get_rank()
    inputs = torch.randn(16, 8, generator=torch.Generator().manual_seed(seed))
    return nn.functional.mse_loss(model(inputs), inputs.sin())


def fingerprint(model: nn.Module) -> str:
    digest = hashlib.sha256()
    for _, shard in sorted(model.state_dict().items()):
        digest.update(shard.full_tensor().numpy().tobytes())
    return digest.hexdigest()[:16]


def on_any_rank(flag: bool) -> bool:
    votes = torch.tensor(int(flag))
    dist.all_reduce(votes)
    return bool(votes)


def say(text: str) -> None:
    if dist.get_rank() == 0:
        print(text, flush=True)


def train(args: argparse.Namespace) -> None:
    signals: list[int] = []
    for stop in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(stop, lambda number, _: signals.append(number))
    model = new_model()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)

    def state_at(step: int) -> dict[str, Any]:
        weights, moments = get_state_dict(model, optimizer)
        return {"model": weights, "optimizer": moments, "step": step}

    done = 0
    if args.resume:
        state = state_at(0)
        dcp.load(state, checkpoint_id=args.resume)
        set_state_dict(
            model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
        )
        done = state["step"]
    say(f"starting from step {done}")

    for step in range(done + 1, args.steps + 1):
        optimizer.zero_grad()
        loss(model, step).backward()
        optimizer.step()
        time.sleep(args.step_seconds)
        # A signal reaches the ranks at different instants, and they must save the same step.
        must_stop = on_any_rank(bool(signals))
        if must_stop or step % args.save_every == 0:
            dcp.save(state_at(step), checkpoint_id=os.path.join(args.out, f"step-{step}"))
        if must_stop:
            return say(f"stopped at step {step}")
    say(f"final weights {fingerprint(model)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out")
    parser.add_argument("--resume", default=os.environ.get("CKPTSYNC_RESUME"))
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--save-every", type=int, default=10)
    parser.add_argument("--step-seconds", type=float, default=0, help="a pause after each step")
    args = parser.parse_args()

    dist.init_process_group("gloo")
    train(args)
    dist.destroy_process_group()
    # A thread of gloo may still be freeing a tensor, and would abort during Python's shutdown.
    os._exit(0)


if __name__ == "__main__":
    main()
