"""Streams training checkpoints to and from any store, with every byte checked.

    store = ckptsync.Store("s3://bucket/run-7", keep=2)
    with store.begin("step_500") as save, save.open("state.pt") as file:
        torch.save(state, file)
    with store.newest().open("state.pt") as file:
        state = torch.load(file)

`ckptsync.dcp` and `ckptsync.lightning` have adapters, and must be imported by name. Messages go to
the logger "ckptsync".
"""

from ._checkpoint import Checkpoint
from ._errors import (
    DamagedError,
    DeniedError,
    Error,
    InvalidError,
    NotFoundError,
    TooNewError,
    UnavailableError,
    UnsupportedError,
)
from ._native import VERSION as __version__
from ._preemption import should_save
from ._store import Store
from ._transaction import Transaction

__all__ = [
    "Checkpoint",
    "DamagedError",
    "DeniedError",
    "Error",
    "InvalidError",
    "NotFoundError",
    "Store",
    "TooNewError",
    "Transaction",
    "UnavailableError",
    "UnsupportedError",
    "__version__",
    "should_save",
]
