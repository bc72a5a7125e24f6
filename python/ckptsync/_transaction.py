"""A checkpoint that is being written."""

from __future__ import annotations

import contextlib
import logging
import os
from concurrent.futures import Future
from pathlib import Path
from types import TracebackType
from typing import IO, Any, cast

from . import _background, _native
from ._arguments import whole_number
from ._checkpoint import Checkpoint
from ._connection import Connection
from ._errors import Error, InvalidError
from ._files import TextWriter, Writer, is_text


def committed(connection: Connection, native: _native.Checkpoint) -> Checkpoint:
    checkpoint = Checkpoint(connection, native)
    logging.getLogger("ckptsync").info("saved %s", checkpoint.name)
    # A `ckptsync run` around us then stores its next trees with this checkpoint.
    with contextlib.suppress(KeyError, OSError):
        Path(os.environ["CKPTSYNC_COMMIT_MARKER"]).touch()
    connection.native.apply_retention()
    return checkpoint


class Transaction:
    """What `Store.begin` returns. Use it in a `with` statement.

    It is committed at the end of the block. If an exception leaves the block, nothing is committed.

    Attributes:
        future: Gives the `Checkpoint` once it is committed.
    """

    def __init__(
        self,
        connection: Connection,
        name: str,
        step: int | None,
        metrics: dict[str, float],
        background: bool,
    ) -> None:
        self.future: Future[Checkpoint] = Future()
        self._connection, self._name, self._background = connection, name, background
        self._step, self._metrics, self._process = step, metrics, os.getpid()
        self._files: list[Writer] = []
        self._has_ended = False
        self._native = connection.native.begin(name)

    def open(
        self, path: str | os.PathLike[str] | None = None, mode: str = "wb", *, size: int = 0
    ) -> IO[Any]:
        """Creates a file, whose bytes are sent as they are written. It cannot seek.

        `path` is relative to the checkpoint. Without one, the checkpoint is this single file. The
        `mode` "w" takes text, and writes UTF-8. Give about the `size` in bytes if it may exceed
        78 GiB, because S3 then needs larger parts.
        """
        self._check_is_open()
        path, takes_text = None if path is None else os.fspath(path), is_text(mode, "w")
        native = self._native.create(path, whole_number("size", size) or 0)
        file = Writer(native, path or self._name)
        self._files.append(file)
        return TextWriter(file) if takes_text else cast(IO[bytes], file)

    def _check_is_open(self) -> None:
        if self._has_ended:
            raise InvalidError(f"the save of {self._name} has ended", "begin a new one")

    def __del__(self) -> None:
        if self._files and not self._has_ended and self._process == os.getpid():
            message = "%s is not saved, because `begin` was used without a `with` statement"
            logging.getLogger("ckptsync").warning(message, self._name)

    def __enter__(self) -> Transaction:
        self._check_is_open()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._has_ended = True
        if self._process != os.getpid():
            return
        if error is not None:
            self._abort(error)
        elif self._background:
            _background.submit(self._name, self._commit)
        else:
            self._commit()

    def _commit(self) -> None:
        try:
            for file in self._files:
                file.close()
            native = self._native.commit(self._step, self._metrics)
            checkpoint = committed(self._connection, native)
        except BaseException as error:
            self._abort(error)
            raise
        if self.future.set_running_or_notify_cancel():
            self.future.set_result(checkpoint)

    def _abort(self, cause: BaseException) -> None:
        if self.future.set_running_or_notify_cancel():
            self.future.set_exception(cause)
        for file in self._files:
            file.abandon()
        # After Ctrl-C nobody should wait for the store. A prune deletes the files a day later.
        if isinstance(cause, Exception):
            with contextlib.suppress(Error):
                self._native.abort()
        else:
            self._native.stop()

    def __repr__(self) -> str:
        return f"<Transaction {self._name}: {'ended' if self.future.done() else 'open'}>"
