"""The thread that makes background commits, one after another.

Python waits for an executor's threads before it exits, so the last commit is never lost.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from ._connection import PerProcess

T = TypeVar("T")


class Queue:
    def __init__(self) -> None:
        self.executor = ThreadPoolExecutor(1, "ckptsync")
        self.last: list[Future[Any]] = []


_queue: PerProcess[Queue] = PerProcess()


def submit(name: str, commit: Callable[[], T]) -> Future[T]:
    def commit_or_log() -> T:
        try:
            return commit()
        except Exception as error:
            # Nobody may ever look at the future.
            logging.getLogger("ckptsync").error("the background save of %s failed: %s", name, error)
            raise

    queue = _queue.get(Queue)
    future = queue.executor.submit(commit_or_log)
    queue.last = [it for it in queue.last if not it.done()] + [future]
    return future


def wait_for_all() -> None:
    wait(_queue.get(Queue).last)
