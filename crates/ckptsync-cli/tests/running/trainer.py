"""What the trainers in these tests are made of. Each runs this, and then a few lines of its own."""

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


def write(path: str, data: bytes) -> None:
    (OUT / path).parent.mkdir(parents=True, exist_ok=True)
    (OUT / path).write_bytes(data)


def torch(tag: object, size: int = 0) -> bytes:
    """A file as `torch.save` writes it, which `tag_of` gives `tag` for."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("archive/data.pkl", str(tag))
        archive.writestr("archive/data/0", str(tag).encode()[-1:] * size)
    return buffer.getvalue()


def tag_of(path: str) -> str:
    """Reads the whole file, so that a mix of two versions fails its checksum."""
    with zipfile.ZipFile(OUT / path) as archive:
        archive.read("archive/data/0")
        return archive.read("archive/data.pkl").decode()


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


def uploading() -> None:
    """Returns once the first bytes of an upload that is not yet committed are on their way."""
    before = log().count("saved ")
    until(lambda: list(Path(".out.ckptsync/scratch").glob("hold-*")))
    time.sleep(0.3)
    assert log().count("saved ") == before, "the link is not slow enough"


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
