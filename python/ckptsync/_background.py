"""The thread that makes background commits, one after another.

Python waits for an executor's threads before it exits, so the last commit is never lost.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from ._connection import PerProcess

T = TypeVar("T")


class Queue:
    def __init__(self) -> None:
        self.thread = threading.local()
        self.executor = ThreadPoolExecutor(
            1, "ckptsync", lambda: setattr(self.thread, "is_ours", True)
        )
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
    try:
        future = queue.executor.submit(commit_or_log)
    except RuntimeError:
        # Python is exiting, and starts no more background work.
        wait_for_all()
        future = Future()
        future.set_result(commit())
    queue.last = [it for it in queue.last if not it.done()] + [future]
    return future


def wait_for_all() -> None:
    queue = _queue.get(Queue)
    # A future's callback runs on the queue's thread, which must not wait for itself.
    if not hasattr(queue.thread, "is_ours"):
        wait(queue.last)
