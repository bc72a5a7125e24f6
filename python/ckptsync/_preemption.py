"""Lets a plain training loop hear the requests of `ckptsync run`."""

from __future__ import annotations

import importlib
from typing import Any

from . import _background
from ._arguments import whole_number
from ._connection import PerProcess

_loop: PerProcess[Any] = PerProcess()


def should_save(step: int | None = None) -> bool:
    """Whether `ckptsync run --save-on-preemption` or `--save-every` asks for a checkpoint now.

    Call it at the end of every step, on every rank. It is true once for each request, at the same
    step on all ranks. A SIGTERM waits until the call after that. `step` only serves to report how
    many steps were lost. Without such a `run`, it is always false.
    """
    loop = _loop.get(open_loop)
    if loop is None:
        return False
    if loop.is_saving:
        _background.wait_for_all()
    return bool(loop.end_step(whole_number("step", step)))


def open_loop() -> Any:
    """`run` puts its side of this on PYTHONPATH, so that both sides are of one version."""
    try:
        return importlib.import_module("_ckptsync_link").PlainLoop()
    except ModuleNotFoundError:
        return None
