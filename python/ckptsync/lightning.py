"""An adapter that makes Lightning save into a store instead of a folder.

    io = ckptsync.lightning.CheckpointIO(store)
    Trainer(plugins=[io]).fit(model, ckpt_path=io.newest())
"""

from __future__ import annotations

import logging
import os
from typing import Any

import torch

from ._checkpoint import Checkpoint
from ._errors import Error, NotFoundError
from ._store import Store

try:
    from lightning.pytorch.plugins.io import CheckpointIO as _Base
except ModuleNotFoundError:
    from pytorch_lightning.plugins.io import CheckpointIO as _Base

__all__ = ["CheckpointIO"]


class CheckpointIO(_Base):
    """Streams each of Lightning's checkpoints into `store`, under its file name.

    `ModelCheckpoint` decides what is saved and removed, and its monitored value becomes a metric.
    """

    def __init__(self, store: Store) -> None:
        super().__init__()
        self._store = store

    def newest(self) -> str | None:
        """The `ckpt_path` that resumes from the newest checkpoint, or None if the store is empty."""
        newest = self._store.newest()
        return None if newest is None else newest.name

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        states = [it for it in checkpoint.get("callbacks", {}).values() if isinstance(it, dict)]
        scores = {it.get("monitor"): it.get("current_score") for it in states}
        metrics = {name: it for name, it in scores.items() if name and it is not None}
        name, step = os.path.basename(path), checkpoint.get("global_step")
        with self._store.begin(name, step=step, metrics=metrics) as save, save.open() as file:
            torch.save(checkpoint, file)
        # On a disk, this file would have replaced them.
        self._remove(self._named(path)[:-1])

    def load_checkpoint(self, path: Any, map_location: Any = "cpu", weights_only: bool | None = None) -> Any:
        named = self._named(path)
        if not named:
            raise NotFoundError(f"{self._store!r} has no checkpoint {os.path.basename(path)}")
        with named[-1].open() as file:
            return torch.load(file, map_location=map_location, weights_only=weights_only)

    def remove_checkpoint(self, path: Any) -> None:
        self._remove(self._named(path))

    def _named(self, path: Any) -> list[Checkpoint]:
        name = os.path.basename(path)
        return [it for it in self._store.checkpoints() if os.path.basename(it.name) == name]

    def _remove(self, checkpoints: list[Checkpoint]) -> None:
        for checkpoint in checkpoints:
            try:
                self._store._connection.native.remove(checkpoint._listing())
            except Error as error:
                logging.getLogger("ckptsync").warning("%s is kept: %s", checkpoint.name, error)
