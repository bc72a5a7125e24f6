"""Gives a PyTorch script steps of a realistic length, and holds it in one until it is warned.

Python imports this at start-up when its folder is in PYTHONPATH.
"""

import itertools
import os
import time

from torch.optim.optimizer import register_optimizer_step_pre_hook

WAIT_AT_STEP = int(os.environ["WAIT_AT_STEP"])
steps = itertools.count(1)


def slow_down(*_: object) -> None:
    time.sleep(0.5)
    if next(steps) == WAIT_AT_STEP:
        print("within the step", flush=True)
        while not os.path.exists("warned"):
            time.sleep(0.01)


register_optimizer_step_pre_hook(slow_down)
