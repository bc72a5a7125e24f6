import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

BINARY = os.environ["CKPTSYNC_BIN"]
MIB = 1 << 20


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def commit(store, name, files=None, **options):
    with store.begin(name, **options) as save:
        for path, data in (files or {"state": name.encode()}).items():
            with save.open(path) as file:
                file.write(data)
    return save.future.result()


def read(checkpoint, path=None, **options):
    with checkpoint.open(path, **options) as file:
        return file.read()


def names(store):
    return [it.name for it in store.checkpoints()]


def run(*command):
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended


def cli(*arguments):
    return run(BINARY, *arguments)


def script(text):
    """The command that runs `text`."""
    Path("script.py").write_text(textwrap.dedent(text))
    return [sys.executable, "script.py"]


def stored_objects(uri):
    """The size of each object below `uri`, by its URI."""
    listing = subprocess.run(["s5cmd", "--json", "ls", f"{uri}/*"], capture_output=True, text=True)
    assert listing.returncode == 0 or "no object found" in listing.stderr + listing.stdout
    entries = map(json.loads, listing.stdout.splitlines())
    return {it["key"]: it.get("size", 0) for it in entries if "key" in it}


def flip_a_bit(uri, fraction):
    """Damages the largest object below `uri`, at this fraction of its length."""
    sizes = stored_objects(uri)
    largest = max(sizes, key=sizes.get)
    run("s5cmd", "cp", largest, "damaged")
    data = bytearray(Path("damaged").read_bytes())
    data[int(len(data) * fraction)] ^= 1
    Path("damaged").write_bytes(data)
    run("s5cmd", "cp", "damaged", largest)


@contextlib.contextmanager
def started(*command, **options):
    """Whatever is left of the command's process group is killed at the end."""
    with subprocess.Popen(command, text=True, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
