"""What the trainers in these tests are made of. Each runs this, and then a few lines of its own."""

import contextlib
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from collections.abc import Callable
from pathlib import Path

__all__ = ["shutil", "signal", "subprocess", "sys"]

OUT = Path("out")
RESUME = Path(os.environ.get("CKPTSYNC_RESUME", "nothing")).name
RESUME_PATH = os.environ.get("CKPTSYNC_RESUME", "").partition("/out/")[2]
# A job on several nodes sets these, and its trainers meet in the folder that holds the store.
RANK, NODES = 0, 1
MEETING_PLACE = Path("store").resolve().parent


def write(path: str, data: bytes) -> None:
    (OUT / path).parent.mkdir(parents=True, exist_ok=True)
    (OUT / path).write_bytes(data)


def torch(tag: object, size: int = 0) -> bytes:
    """A file as `torch.save` writes it, which `tag_of` gives `tag` for."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        # A ZipInfo has a fixed date, so that one tag gives the same bytes at any time.
        archive.writestr(zipfile.ZipInfo("archive/data.pkl"), str(tag))
        archive.writestr(zipfile.ZipInfo("archive/data/0"), str(tag).encode()[-1:] * size)
    return buffer.getvalue()


def tag_of(path: str) -> str:
    """Reads the whole file, so that a mix of two versions fails its checksum."""
    with zipfile.ZipFile(OUT / path) as archive:
        archive.read("archive/data/0")
        return archive.read("archive/data.pkl").decode()


def blob(tag: object, size: int = 4096) -> bytes:
    """A file of a binary format that ckptsync does not know."""
    return f"\0{tag}\0".encode().ljust(size, b"\xfe")


def step_of(path: str) -> int:
    """The tag of a `blob`."""
    return int((OUT / path).read_bytes().split(b"\0")[1])


def weights(step: int, size: int = 0) -> None:
    write(f"checkpoint-{step}/pytorch_model.bin", torch(step, size))


def hf(step: int, loss: float = 1.0, size: int = 0, best: int | None = None) -> None:
    """Saves in the order of Hugging Face Trainer."""
    weights(step, size)
    write(f"checkpoint-{step}/optimizer.pt", torch(step))
    state = {
        "log_history": [{"step": step, "eval_loss": loss}],
        "best_model_checkpoint": best and f"out/checkpoint-{best}",
    }
    write(f"checkpoint-{step}/trainer_state.json", json.dumps(state).encode())


def until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        if time.monotonic() > deadline:
            os._exit(99)
        time.sleep(0.01)


def log() -> str:
    return Path("log").read_text()


def logged(text: str) -> None:
    until(lambda: text in log())


def commits(count: int) -> None:
    """Returns once this run has reported `count` commits and revisions."""
    until(lambda: log().count("ckptsync: saved ") >= count)


def listing() -> list[str]:
    return sorted(str(it.relative_to(OUT)) for it in OUT.rglob("*") if not it.is_dir())


def uploading() -> None:
    """Returns once the first bytes of an upload that is not yet committed are on their way."""
    before = log().count("saved ")
    until(lambda: list(Path(".out.ckptsync/scratch").glob("hold-*")))
    time.sleep(0.3)
    assert log().count("saved ") == before, "the link is not slow enough"


def polled() -> None:
    """Returns once ckptsync has completed ten more polls. It needs `--trace`."""
    before = log().count("polled DIR")
    until(lambda: log().count("polled DIR") > before + 10)


def announced(name: str) -> None:
    """Returns once every node has offered its part of `name`, and the upload has begun."""

    def is_announced() -> bool:
        with contextlib.suppress(FileNotFoundError):
            return any(name in it.read_text() for it in Path("store/writers").glob("upload-*/*"))
        return False

    until(is_announced)


def held(path: str) -> None:
    """Returns once ckptsync has seen `path` finish."""
    until(lambda: (OUT / path).stat().st_nlink > 1)


def say(*words: object) -> None:
    os.write(2, " ".join(map(str, words)).encode() + b"\n")


def wait_for(name: str) -> None:
    say("ready")
    until(Path(name).exists)


def die() -> None:
    os.kill(os.getpid(), signal.SIGKILL)


def tell(name: str) -> None:
    (MEETING_PLACE / f"told-{name}").touch()


def hear(name: str) -> None:
    until((MEETING_PLACE / f"told-{name}").exists)


def barrier(name: object) -> None:
    tell(f"{name}-{RANK}")
    for rank in range(NODES):
        hear(f"{name}-{rank}")


def shard(folder: str, tag: object, size: int = 1) -> None:
    write(f"{folder}/__{RANK}_0.distcp", f"{tag} of {RANK};".encode() * size)


def dcp(folder: str, tag: object, size: int = 1) -> None:
    """Saves in the order of torch.distributed.checkpoint."""
    shard(folder, tag, size)
    barrier(f"{folder}-{tag}")
    if RANK == 0:
        write(f"{folder}/.metadata", str(tag).encode())


def saved(text: str, times: int = 1) -> None:
    """Returns on every node once node 0 has said so."""
    if RANK == 0:
        until(lambda: log().count(f"saved {text}") >= times)
    barrier(f"saved-{text}-{times}")


def shards(folder: str) -> list[str]:
    return [path.read_text().split(";")[0] for path in sorted((OUT / folder).glob("*.distcp"))]
