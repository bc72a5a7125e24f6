"""Adapters for torch.distributed.checkpoint. All ranks stream their shards into one commit.

    dcp.save(state, storage_writer=ckptsync.dcp.StorageWriter(store, "step_500"))
    dcp.load(state, storage_reader=ckptsync.dcp.StorageReader(store.newest()))

The files are PyTorch's own, so a restored checkpoint loads from its folder too, and the reverse.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping
from typing import Any, SupportsFloat

from torch.distributed.checkpoint import FileSystemReader, FileSystemWriter
from torch.futures import Future

from ._arguments import numbers, whole_number
from ._checkpoint import Checkpoint
from ._errors import NotFoundError, UnsupportedError
from ._files import Writer
from ._store import Store
from ._transaction import Transaction

__all__ = ["StorageReader", "StorageWriter"]


class _Streams:
    """Takes the place of the file system, with paths that are relative to the checkpoint."""

    def __init__(self, open_file: Any) -> None:
        self.open_file = open_file

    @contextlib.contextmanager
    def create_stream(self, path: str, mode: str) -> Iterator[Any]:
        # PyTorch renames its metadata into place, which the commit makes unnecessary.
        with self.open_file(path.removesuffix(".tmp")) as file:
            yield file

    def concat_path(self, folder: object, name: str) -> str:
        return name

    def init_path(self, path: object) -> object:
        return path

    def exists(self, path: str) -> bool:
        return False

    def mkdir(self, path: object) -> None:
        """A checkpoint's folders follow from its files."""

    def rename(self, path: str, new_path: str) -> None:
        """`create_stream` has used the new name already."""


@dataclasses.dataclass
class _Assignment:
    """What the coordinator sends to each rank. PyTorch names the rank's file after `prefix`."""

    prefix: str
    invitation: str


class _Results(list[Any]):
    """What each rank sends back."""

    receipt = ""


class StorageWriter(FileSystemWriter):
    """Saves the checkpoint `name` into `store`. Nothing is listed unless every rank succeeds.

    Create one on every rank, for each save. The step defaults to the number in the name.
    """

    def __init__(
        self,
        store: Store,
        name: str,
        *,
        step: int | None = None,
        metrics: Mapping[str, SupportsFloat] | None = None,
    ) -> None:
        super().__init__(name, sync_files=False)
        self.fs = _Streams(None)
        self._store, self._name = store, name
        self._step, self._metrics = whole_number("step", step), numbers(metrics)
        self._transaction: Transaction | None = None

    def reset(self, checkpoint_id: Any = None) -> None:
        super().reset(checkpoint_id)
        self._name = os.fspath(checkpoint_id or self._name)

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True):
            raise UnsupportedError("the ranks cannot make one commit with use_collectives=False")
        super().set_up_storage_writer(is_coordinator, *args, **kwargs)

    def prepare_global_plan(self, plans: list[Any]) -> list[Any]:
        self._transaction = self._store.begin(self._name, step=self._step, metrics=self._metrics)
        prefixes = [f"__{rank}_" for rank in range(len(plans))]
        invitations = self._transaction._native.invite([[f"{it}0.distcp"] for it in prefixes])
        assignments = map(_Assignment, prefixes, invitations)
        return [dataclasses.replace(plan, storage_data=next(assignments)) for plan in plans]

    def write_data(self, plan: Any, planner: Any) -> Any:
        part = self._store._connection.native.join(plan.storage_data.invitation)
        size = sum(it.tensor_storage_size() or 0 for it in plan.items)
        # Each tensor is stored with a header of its own.
        size += 4096 * len(plan.items)
        self.fs = _Streams(lambda path: Writer(part.create(path, size), path))
        results = _Results(super().write_data(plan, planner).wait())
        results.receipt = part.receipt()
        future: Any = Future()
        future.set_result(results)
        return future

    def finish(self, metadata: Any, results: list[Any]) -> None:
        transaction, self._transaction = self._transaction, None
        assert transaction is not None, "only the coordinator finishes a save"
        with transaction:
            for result in results:
                transaction._native.adopt(result.receipt)
            self.fs = _Streams(transaction.open)
            super().finish(metadata, results)


class StorageReader(FileSystemReader):
    """Loads `checkpoint`, with every byte checked. Each rank fetches only the shards it needs."""

    def __init__(self, checkpoint: Checkpoint | None) -> None:
        if checkpoint is None:
            raise NotFoundError("there is no checkpoint to load", "check `store.newest()` first")
        super().__init__(checkpoint.name)
        self.fs = _Streams(checkpoint.open)

    def read_metadata(self, *args: Any, **kwargs: Any) -> Any:
        # With a rank, PyTorch would look for metadata that only a save without collectives has.
        return super().read_metadata()

    def read_data(self, plan: Any, planner: Any) -> Any:
        # In the order of the file, each block is fetched once.
        items = sorted(plan.items, key=lambda it: self.storage_data[it.storage_index].offset)
        return super().read_data(dataclasses.replace(plan, items=items), planner)
