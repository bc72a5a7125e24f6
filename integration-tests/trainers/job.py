"""Runs a training script under ckptsync, on a machine that a test can lose."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil

SCRIPTS = Path(__file__).parent / "scripts"

# A framework can take a minute to start on a busy machine.
TRAINING_TIMEOUT = 240
# A save should be stored at once, and need not wait for --every, which is 60 s.
STORING_TIMEOUT = 45

ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONUNBUFFERED": "1",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}


class Job:
    """One command with one store. Everything else is on the machine's disk, and goes with it."""

    def __init__(self, binary: Path, root: Path) -> None:
        self.binary = binary
        self.root = root
        self.store = root / "store"
        self.disk = root / "disk"
        self.out = self.disk / "out"
        self.command: list[str] = []
        self.environment: dict[str, str] = {}
        self.starts = 0
        self.process: subprocess.Popen[bytes] | None = None
        # Ray puts sockets here, and pytest's folders have paths that are too long for those.
        self.temporary = Path(tempfile.mkdtemp())

    def configure(self, flags: str, script: str, **environment: str) -> None:
        """Sets the command for every start. `script` is a file name and its arguments."""
        name, *arguments = script.split()
        ckptsync = [str(self.binary), "run", "out", str(self.store), *flags.split()]
        self.command = [*ckptsync, "--", sys.executable, str(SCRIPTS / name), *arguments]
        self.environment = environment

    def run_until(self, *lines: str) -> None:
        """Starts or continues the job, until the script is paused at each of these lines."""
        self._go_on(pauses=lines)
        self.wait_until(
            f"the script reports {lines}",
            lambda: set(lines) <= set(self.reported()),
            TRAINING_TIMEOUT,
        )

    def run_to_the_end(self) -> None:
        """Starts or continues the job, and checks that it exits with 0."""
        status = self._go_on(pauses=()).wait(TRAINING_TIMEOUT)
        self.process = None
        assert status == 0, f"the job exited with {status} after {self.reported()}"

    def reported(self, prefix: str = "") -> list[str]:
        """The lines with this prefix that the script has reported since its last start."""
        lines = (self.root / f"progress-{self.starts}.log").read_text().splitlines()
        return [line for line in lines if line.startswith(prefix)]

    def wait_until(
        self, what: str, condition: Callable[[], bool], timeout: float = STORING_TIMEOUT
    ) -> None:
        assert self.process, "the job is not running"
        deadline = time.monotonic() + timeout
        while not condition():
            status = self.process.poll()
            assert status is None, f"the job exited with {status} while waiting until {what}"
            assert time.monotonic() < deadline, f"timed out waiting until {what}"
            time.sleep(0.25)

    def wait_until_restorable(
        self, what: str, condition: Callable[[Path], bool], timeout: float = STORING_TIMEOUT
    ) -> None:
        """Waits until the condition holds for a folder that `restore --all` has filled."""

        def holds() -> bool:
            with tempfile.TemporaryDirectory(dir=self.root) as parent:
                folder = Path(parent, "out")
                restore = self._ckptsync("restore", str(folder), "--all")
                # Status 3 means that the store is still empty.
                assert restore.returncode in (0, 3), restore.stderr
                return restore.returncode == 0 and condition(folder)

        self.wait_until(f"the store has {what}", holds, timeout)

    def wait_until_stored(self, *globs: str) -> None:
        """Waits until the store has the files of DIR that match, with the bytes they have now."""
        expected = {}
        for glob in globs:
            files = [path for path in self.out.glob(glob) if path.is_file()]
            assert files, f"the script has written nothing that matches {glob}"
            expected.update({path.relative_to(self.out): path.read_bytes() for path in files})
        self.wait_until_restorable(
            ", ".join(globs),
            lambda folder: all(
                (folder / path).is_file() and (folder / path).read_bytes() == contents
                for path, contents in expected.items()
            ),
        )

    def lose_machine(self) -> None:
        self.kill()
        shutil.rmtree(self.disk)
        shutil.rmtree(self.temporary)

    def kill(self) -> None:
        if self.process and self.process.poll() is None:
            # When the first process of a PID namespace dies, the kernel sends SIGKILL to the
            # others. That reaches Ray's daemons too, whatever process groups they are in, and
            # unshare exits only when all of them are gone. It may complain about sigprocmask then.
            for process in psutil.Process(self.process.pid).children() or [self.process]:
                process.kill()
            self.process.wait()
        self.process = None

    def stored_names(self) -> list[str]:
        listing = self._ckptsync("ls", "--json")
        assert listing.returncode == 0, listing.stderr
        return [checkpoint["name"] for checkpoint in json.loads(listing.stdout)]

    def restore(self, *flags: str) -> Path:
        """Runs `ckptsync restore` into a new folder, and returns that."""
        folder = Path(tempfile.mkdtemp(prefix="restored-", dir=self.root), "out")
        restore = self._ckptsync("restore", str(folder), *flags)
        assert restore.returncode == 0, restore.stderr
        return folder

    def close(self) -> None:
        self.kill()
        shutil.rmtree(self.temporary, ignore_errors=True)

    def _go_on(self, pauses: tuple[str, ...]) -> subprocess.Popen[bytes]:
        # A paused script keeps reading this file, so it must never see half of it.
        (self.root / "pauses.new").write_text("\n".join(pauses))
        (self.root / "pauses.new").replace(self.root / "pauses")
        self.process = self.process or self._start()
        return self.process

    def _start(self) -> subprocess.Popen[bytes]:
        self.starts += 1
        print(f"==> start {self.starts}", file=sys.stderr, flush=True)
        progress = self.root / f"progress-{self.starts}.log"
        progress.touch()
        for folder in self.disk, self.temporary, self.store:
            folder.mkdir(exist_ok=True)
        namespace = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
        # The shell stays as process 1, so that ckptsync runs as an ordinary process.
        shell = ["sh", "-c", '"$@"; exit $?', "sh"]
        return subprocess.Popen(
            [*namespace, *shell, *self.command],
            cwd=self.disk,
            env={
                **self._clean_environment(),
                "PROGRESS_LOG": str(progress),
                "PAUSES_FILE": str(self.root / "pauses"),
                **self.environment,
            },
            stdin=subprocess.DEVNULL,
            stdout=sys.stderr,
        )

    def _clean_environment(self) -> dict[str, str]:
        return {
            **ENVIRONMENT,
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": str(self.temporary),
            "TMPDIR": str(self.temporary),
        }

    def _ckptsync(self, command: str, *arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [str(self.binary), command, str(self.store), *arguments],
            env=self._clean_environment(),
            capture_output=True,
            text=True,
            timeout=STORING_TIMEOUT,
        )
