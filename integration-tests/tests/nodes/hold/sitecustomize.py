"""Pauses a worker halfway through writing its shard of out/NAME, for as long as holds/NAME exists.

Python imports this at start-up when its folder is in PYTHONPATH.
"""

import time
from pathlib import Path
from typing import Any

import torch

save = torch.save


def save_and_hold(*args: Any, **options: Any) -> None:
    """torch.distributed.checkpoint writes a shard by calling this for each tensor."""
    save(*args, **options)
    for hold in Path("holds").glob("*"):
        if any(Path("out", hold.name).glob("*.distcp")):
            print(f"held in {hold.name}", flush=True)
            while hold.exists():
                time.sleep(0.01)


torch.save = save_and_hold
