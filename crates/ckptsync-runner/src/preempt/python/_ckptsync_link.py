"""The trainer's side of the files that hook.rs describes, and its agreement with other ranks."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parent
# Ranks compare notes at most this often, so that very short steps are not slowed down.
SECONDS_BETWEEN_CHECKS = 0.25
MOST_STEPS_BETWEEN_CHECKS = 100


@contextlib.contextmanager
def never_failing(action: str) -> Iterator[None]:
    """Nothing that goes wrong in the hook may stop the training."""
    try:
        yield
    except Exception as error:
        print(f"ckptsync: warning: cannot {action}: {error!r}", file=sys.stderr)


class Link:
    """It lasts for one training loop. Every rank must call its methods at the same steps."""

    def __init__(self, step: int, device: Any, has_ranks: bool) -> None:
        self.device, self.has_ranks = device, has_ranks
        self.step = self.checked_step = self.next_check = step
        self.checked_time = time.monotonic()
        self.process = os.getpid()
        self.seen = self.answered = 0
        self.path = FOLDER / "trainers" / f"{self.process}-{id(self)}"
        self.held: list[int] = []
        self.passed: set[int] = set()
        self.handlers: dict[int, Any] = {}
        self.request = self.report = -1
        # A rank that cannot reach ckptsync must still take part in the agreement.
        with never_failing("reach ckptsync from the trainer"):
            self.request = os.open(FOLDER / "request", os.O_RDONLY)
            self.seen, is_passing = self.read_request()
            self.answered = self.seen
            self.report = os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o600)
            fcntl.flock(self.report, fcntl.LOCK_EX)
            self.write_report()
            if not is_passing:
                self.hold_signals()

    def read_request(self) -> tuple[int, bool]:
        try:
            number, is_passing = os.pread(self.request, 64, 0).split()
            return int(number), is_passing == b"1"
        except (OSError, ValueError):
            return self.seen, True

    def reported_step(self) -> int:
        return self.step

    def write_report(self) -> None:
        with contextlib.suppress(OSError):
            os.pwrite(self.report, b"%20d %20d\n" % (self.reported_step(), self.answered), 0)

    def should_save(self, step: int) -> bool:
        """Whether any rank has been asked to. Call it at the end of each step."""
        self.step = step
        self.write_report()
        if step < self.next_check:
            return False
        self.seen = self.read_request()[0]
        is_asked = self.seen > self.answered or bool(self.held)
        if not self.has_ranks:
            return is_asked
        now = time.monotonic()
        rate = (step - self.checked_step) / max(now - self.checked_time, 1e-6)
        steps = min(int(rate * SECONDS_BETWEEN_CHECKS), MOST_STEPS_BETWEEN_CHECKS)
        is_any_asked, fewest_steps = self.highest_of_all_ranks(int(is_asked), -steps)
        self.checked_step, self.checked_time, self.next_check = step, now, step - fewest_steps
        return bool(is_any_asked)

    def saved(self) -> None:
        """Reports a save that `should_save` has asked for, once every rank has finished it."""
        self.highest_of_all_ranks(0)
        self.answered = self.seen
        self.write_report()
        self.pass_on_signals()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            # Forked workers share the lock, and may outlive the loop.
            os.unlink(self.path)
            os.close(self.report)
            os.close(self.request)
        self.report = self.request = -1
        for number in list(self.handlers):
            self.restore_handler(number)
        self.pass_on_signals()

    def highest_of_all_ranks(self, *numbers: int) -> list[int]:
        if not self.has_ranks:
            return list(numbers)
        import torch
        import torch.distributed as distributed

        tensor = torch.tensor(numbers, dtype=torch.int32, device=self.device)
        distributed.all_reduce(tensor, op=distributed.ReduceOp.MAX)
        return list(tensor.tolist())

    def hold_signals(self) -> None:
        """A scheduler may signal every process of the job, and not only ckptsync."""
        numbers = [signal.SIGTERM] + [signal.SIGUSR1] * ("SLURM_JOB_ID" in os.environ)
        for number in numbers:
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                # Only the main thread may set a handler.
                with contextlib.suppress(ValueError):
                    self.handlers[number] = signal.signal(number, self.on_signal)

    def on_signal(self, number: int, frame: Any) -> None:
        may_hold = os.getpid() == self.process and number not in self.passed
        if may_hold and not self.read_request()[1]:
            self.held += [number] * (number not in self.held)
        elif callable(self.handlers[number]):
            self.handlers[number](number, frame)
        else:
            signal.signal(number, signal.SIG_DFL)
            os.kill(os.getpid(), number)

    def restore_handler(self, number: int) -> None:
        if signal.getsignal(number) == self.on_signal:
            signal.signal(number, self.handlers[number])

    def pass_on_signals(self) -> None:
        while self.held:
            number = self.held.pop(0)
            self.passed.add(number)
            # A handler that was set after ours has had the signal, so it is not sent again.
            self.on_signal(number, None)


class PlainLoop(Link):
    """The link behind `ckptsync.should_save()`. It counts calls, and lasts until Python exits."""

    def __init__(self) -> None:
        self.own_step, self.is_saving = -1, False
        torch = sys.modules.get("torch")
        device, has_ranks = "cpu", False
        if torch and torch.distributed.is_available() and torch.distributed.is_initialized():
            has_ranks = torch.distributed.get_world_size() > 1
            device = "cuda" if torch.distributed.get_backend() == "nccl" else "cpu"
        super().__init__(0, device, has_ranks)

    def reported_step(self) -> int:
        return self.own_step

    def end_step(self, step: int | None) -> bool:
        """A loop that comes back here has made the save that the last call asked for."""
        if self.is_saving:
            self.saved()
        self.own_step = -1 if step is None else step
        self.is_saving = self.should_save(self.step + 1)
        return self.is_saving


def open_link(step: int, device: Any, world_size: int) -> Link:
    import torch.distributed as distributed

    if world_size > 1 and not distributed.is_initialized():
        raise NotImplementedError("its ranks do not use torch.distributed")
    return Link(step, device, world_size > 1)
