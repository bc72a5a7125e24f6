"""A trainer with one worker. Each counts its signals, and reports when a line is typed."""

import os
import signal
import sys

SIGNALS = [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2]


def start_counting() -> int:
    """Returns a pipe that gets one byte per signal. Handlers could merge two signals."""
    deliveries, writer = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(writer)
    for number in SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    return deliveries


def report(who: str, deliveries: int) -> None:
    try:
        numbers = os.read(deliveries, 100)
    except BlockingIOError:
        numbers = b""
    print(who, "got:", *(signal.Signals(number).name for number in numbers), flush=True)


def main() -> None:
    ready, tell_ready = os.pipe()
    done, tell_done = os.pipe()
    worker = os.fork()
    deliveries = start_counting()
    if worker == 0:
        os.close(tell_done)
        os.write(tell_ready, b".")
        os.read(done, 1)
        report("worker", deliveries)
        return
    os.read(ready, 1)
    print("ready", os.getpid(), flush=True)
    print("read:", sys.stdin.readline().strip(), flush=True)
    report("trainer", deliveries)
    os.close(tell_done)
    os.waitpid(worker, 0)


main()
