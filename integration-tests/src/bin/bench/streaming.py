"""Times one `torch.save` or `torch.load` through one library, in a process of its own.

streaming.py LIBRARY save|load URI CHECKPOINT COPIES

The state is the model and the optimizer of CHECKPOINT, COPIES times over. It prints the seconds,
the CPU seconds, and the MiB by which the process's peak exceeds what the state takes.
"""

import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load as load_safetensors

Opener = Callable[[str], Any]


def with_ckptsync(uri: str, layout: Any) -> Opener:
    import ckptsync

    store = ckptsync.Store(uri, layout=layout)

    @contextmanager
    def open_file(mode: str) -> Iterator[Any]:
        if mode == "rb":
            with store.get(step=1).open("state.pt") as file:
                yield file
        else:
            with store.begin("step_1") as save, save.open("state.pt") as stream:
                yield stream

    return open_file


def with_connector(uri: str) -> Opener:
    from s3torchconnector import S3Checkpoint, S3ClientConfig

    connector = S3Checkpoint(
        region="us-east-1",
        endpoint=os.environ["AWS_ENDPOINT_URL"],
        s3client_config=S3ClientConfig(force_path_style=True),
    )
    return lambda mode: (connector.reader if mode == "rb" else connector.writer)(f"{uri}/state.pt")


def with_s3fs(uri: str) -> Opener:
    import s3fs

    files = s3fs.S3FileSystem(endpoint_url=os.environ["AWS_ENDPOINT_URL"])
    files.connect()
    return lambda mode: files.open(f"{uri}/state.pt", mode)


def real_state(checkpoint: Path) -> dict[str, Any]:
    model = load_safetensors((checkpoint / "model.safetensors").read_bytes())
    return {"model": model, "optimizer": torch.load(checkpoint / "optimizer.pt")}


def mebibytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def main() -> None:
    library, action, uri, checkpoint, copies = sys.argv[1:]
    openers: dict[str, Callable[[], Opener]] = {
        "ckptsync": lambda: with_ckptsync(uri, "plain"),
        "ckptsync, packed": lambda: with_ckptsync(uri, "packed"),
        "s3torchconnector": lambda: with_connector(uri),
        "s3fs": lambda: with_s3fs(uri),
    }
    open_file = openers[library]()
    states = [real_state(Path(checkpoint)) for _ in range(int(copies))] if action == "save" else []
    # This resets the peak.
    Path("/proc/self/clear_refs").write_text("5")
    before, start, start_cpu = mebibytes("VmRSS"), time.perf_counter(), time.process_time()
    if action == "save":
        with open_file("wb") as file:
            torch.save(states, file)
    else:
        with open_file("rb") as file:
            states = torch.load(file)
    seconds, cpu = time.perf_counter() - start, time.process_time() - start_cpu
    extra = mebibytes("VmHWM") - before
    if action == "load":
        extra -= sum(it.stat().st_size for it in Path(checkpoint).iterdir()) * len(states) / 2**20
        expected = real_state(Path(checkpoint))
        torch.testing.assert_close(states[-1]["model"], expected["model"], rtol=0, atol=0)
    print(seconds, cpu, extra)


if __name__ == "__main__":
    main()
