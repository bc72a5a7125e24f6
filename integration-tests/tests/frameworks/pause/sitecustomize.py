"""Pauses any PyTorch script before one optimizer step, so that a test can kill it exactly there.

Python imports this at start-up when its folder is in PYTHONPATH. The script continues once it has
handled a signal.
"""

import itertools
import os
import signal
import threading

from torch.optim.optimizer import register_optimizer_step_pre_hook

PAUSE_BEFORE_STEP = int(os.environ["PAUSE_BEFORE_STEP"])
steps = itertools.count(1)


def pause(*_: object) -> None:
    if next(steps) != PAUSE_BEFORE_STEP:
        return
    # Unlike signal.pause(), a pipe cannot miss a signal that comes early or to another thread.
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    print("paused", flush=True)
    os.read(reader, 1)
    # The Trainer's SIGTERM handler only starts a timer. A tiny model would finish training before
    # the timer fires, so wait for it here.
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer):
            thread.join()


register_optimizer_step_pre_hook(pause)
