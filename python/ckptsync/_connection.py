"""What makes the native objects usable after a fork or a pickle, which they do not survive."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from . import _native

T = TypeVar("T")


class PerProcess(Generic[T]):
    """A value that each process makes for itself when it first needs it."""

    def __init__(self) -> None:
        self._made: tuple[int, T] | None = None

    def get(self, make: Callable[[], T]) -> T:
        if self._made is None or self._made[0] != os.getpid():
            self._made = (os.getpid(), make())
        return self._made[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return PerProcess, ()


@dataclass(repr=False)
class Connection:
    """The settings of a store. The native module reads them by these names."""

    uri: str
    keep: int | None
    best: str | None
    keep_every: int | None
    layout: str
    memory: str | None
    timeout: float
    config: str | None
    _store: PerProcess[_native.Store] = field(default_factory=PerProcess)

    @property
    def native(self) -> _native.Store:
        return self._store.get(lambda: _native.Store(self))
