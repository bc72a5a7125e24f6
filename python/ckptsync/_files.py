"""File objects over the native streams."""

from __future__ import annotations

import io
import operator
import os
from collections.abc import Callable
from types import TracebackType
from typing import Any, cast

from . import _native
from ._connection import PerProcess
from ._errors import InvalidError

# The stable ABI of Python 3.9 cannot lend us a buffer, so we copy pieces that fit the cache.
PIECE = 512 << 10


class Writer(io.RawIOBase):
    def __init__(self, native: _native.Writer, name: str) -> None:
        self._native, self._process, self._size, self.name = native, os.getpid(), 0, name

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, data: Any) -> int:
        view = memoryview(data)
        if not view.c_contiguous:
            view = memoryview(view.tobytes())
        if view.nbytes:
            view = view.cast("B")
            try:
                for start in range(0, len(view), PIECE):
                    self._native.write(view[start : start + PIECE].tobytes())
            except BaseException:
                self.abandon()
                raise
        self._size += view.nbytes
        return view.nbytes

    def close(self) -> None:
        if not self.closed:
            super().close()
            if self._process == os.getpid():
                self._native.close()

    def abandon(self) -> None:
        """Closes it in a way that keeps its save from being committed."""
        super().close()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close() if kind is None else self.abandon()


class TextWriter(io.TextIOWrapper):
    def __init__(self, writer: Writer) -> None:
        # Nothing may be left here when the transaction closes the writer.
        super().__init__(cast(Any, writer), encoding="utf-8", write_through=True)
        self._writer = writer

    def __exit__(self, *exception: Any) -> None:
        self._writer.__exit__(*exception)


def is_text(mode: str, letter: str) -> bool:
    if mode not in (letter, f"{letter}t", f"{letter}b"):
        raise InvalidError(f'`mode` must be "{letter}b" or "{letter}", not {mode!r}')
    return not mode.endswith("b")


class Reader(io.RawIOBase):
    def __init__(self, open_native: Callable[[], _native.Reader], name: str) -> None:
        self._open, self._position, self.name = open_native, 0, name
        self._native: PerProcess[_native.Reader] = PerProcess()
        self._size = self._native.get(self._open).size

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        if whence not in origins or origins[whence] + offset < 0:
            raise OSError(f"cannot seek to before the start of {self.name}")
        self._position = origins[whence] + operator.index(offset)
        return self._position

    def readinto(self, buffer: Any) -> int:
        view, start, native = (
            memoryview(buffer).cast("B"),
            self._position,
            self._native.get(self._open),
        )
        length, filled = max(0, min(len(view), self._size - start)), 0
        while filled < length:
            piece = native.read(start + filled, start + length)
            view[filled : filled + len(piece)] = piece
            filled += len(piece)
        self._position += length
        return length

    def readall(self) -> bytes:
        buffer = bytearray(max(0, self._size - self._position))
        self.readinto(buffer)
        return bytes(buffer)

    def close(self) -> None:
        self._native = PerProcess()
        super().close()
