"""Writes checkpoints the way the Hugging Face Trainer does, without the training.

A checkpoint's bytes depend only on its step and size, so a resumed run can check that every
byte was restored. Like the Trainer, it resumes from the highest number that it finds.
"""

import argparse
import io
import json
import random
import shutil
import struct
import sys
import time
import zipfile
from pathlib import Path


def contents(step: int, size: int) -> dict[str, bytes]:
    """The files of a checkpoint, in the order they are written. The last one is the marker."""
    rng = random.Random(step)
    weights, moments = rng.randbytes(size // 2), rng.randbytes(size // 2)
    tensor = {"dtype": "U8", "shape": [len(weights)], "data_offsets": [0, len(weights)]}
    header = json.dumps({"weights": tensor}).encode()
    optimizer = io.BytesIO()
    with zipfile.ZipFile(optimizer, "w") as archive:
        archive.writestr(zipfile.ZipInfo("optimizer/data.pkl"), b"\x80\x02N.")
        archive.writestr(zipfile.ZipInfo("optimizer/data/0"), moments)
    state = {"global_step": step, "log_history": [{"step": step, "eval_loss": 1 / step}]}
    return {
        "model.safetensors": struct.pack("<Q", len(header)) + header + weights,
        "optimizer.pt": optimizer.getvalue(),
        "trainer_state.json": json.dumps(state).encode(),
    }


def saved_steps(out: Path) -> list[int]:
    return sorted(int(path.name.rpartition("-")[2]) for path in out.glob("checkpoint-*"))


def is_whole(out: Path, step: int, size: int) -> bool:
    files = {out / f"checkpoint-{step}" / name: data for name, data in contents(step, size).items()}
    return all(path.is_file() and path.read_bytes() == data for path, data in files.items())


def save(out: Path, step: int, size: int) -> None:
    files = contents(step, size)
    folder = out / f"checkpoint-{step}"
    folder.mkdir(parents=True)
    for name, data in files.items():
        (folder / name).write_bytes(data)
    print(f"wrote step {step}")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("out", type=Path)
    parser.add_argument("--size", type=int, required=True)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--interval", type=float, required=True)
    parser.add_argument("--keep", type=int, help="delete all but this many after each save")
    parser.add_argument("--stay-until", type=Path, help="do not exit before this file exists")
    args = parser.parse_args()

    resumed = max(saved_steps(args.out), default=0)
    if resumed and not is_whole(args.out, resumed, args.size):
        sys.exit(f"checkpoint-{resumed} is damaged")
    print(f"starting from step {resumed}")

    for step in range(resumed + 1, args.steps + 1):
        due = time.monotonic() + args.interval
        save(args.out, step, args.size)
        if args.keep:
            for old in saved_steps(args.out)[: -args.keep]:
                shutil.rmtree(args.out / f"checkpoint-{old}")
        time.sleep(max(0.0, due - time.monotonic()))
    while args.stay_until and not args.stay_until.exists():
        time.sleep(0.02)


if __name__ == "__main__":
    main()
