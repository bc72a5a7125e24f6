"""Compresses a checkpoint with ZipNN on one thread, and decompresses it again.

zipnn_peer.py ROUNDS CHECKPOINT [BASE]

With BASE, it uses ZipNN's delta mode against the files of the same names there. It writes into the
working folder, and leaves the decompressed checkpoint in out/. It prints, as JSON, the compressed
bytes and the median CPU seconds of each direction. Those include reading and writing the files,
but not Python's start or the imports.
"""

import json
import shutil
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from zipnn import ZipNN  # type: ignore[import-not-found]

# ZipNN is faster on one block after another than on a whole file, which takes new memory.
BLOCK = 1 << 20
LENGTH_BYTES = 4


def float_type(file: Path) -> str:
    """ZipNN must be told the type of a file's numbers. The benchmark's .pt files hold fp32."""
    with file.open("rb") as stream:
        is_bf16 = file.suffix == ".safetensors" and b'"BF16"' in stream.read(4096)
    return "bfloat16" if is_bf16 else "float32"


def blocks(file: Path) -> Iterator[memoryview]:
    buffer = memoryview(bytearray(BLOCK))
    with file.open("rb", buffering=0) as stream:
        while length := stream.readinto(buffer):
            yield buffer[:length]


def records(file: Path) -> Iterator[bytes]:
    with file.open("rb") as stream:
        while length := stream.read(LENGTH_BYTES):
            yield stream.read(int.from_bytes(length, "little"))


def convert(original: Path, base: Path | None, source: Path, target: Path, compress: bool) -> None:
    if original.stat().st_size < BLOCK:
        # Such a file, like config.json, holds no tensors.
        shutil.copyfile(source, target)
        return
    codec = ZipNN(
        bytearray_dtype=float_type(original), threads=1, delta_compressed_type="byte" if base else 0
    )
    earlier = blocks(base / original.name) if base else iter(())
    with target.open("wb") as out:
        if compress:
            for block in blocks(source):
                record = codec.compress(block, delta_second_data=next(earlier, None))
                out.write(len(record).to_bytes(LENGTH_BYTES, "little"))
                out.write(record)
        else:
            for record in records(source):
                out.write(codec.decompress(record, delta_second_data=next(earlier, None)))


def cpu_seconds(work: Callable[[Path], None], files: list[Path], into: Path) -> float:
    shutil.rmtree(into, ignore_errors=True)
    into.mkdir()
    start = time.process_time()
    for file in files:
        work(file)
    return time.process_time() - start


def main() -> None:
    rounds, files = int(sys.argv[1]), sorted(Path(sys.argv[2]).iterdir())
    base = Path(sys.argv[3]) if len(sys.argv) > 3 else None
    store, out = Path("store"), Path("out")

    def compress(file: Path) -> None:
        convert(file, base, file, store / file.name, compress=True)

    def decompress(file: Path) -> None:
        convert(file, base, store / file.name, out / file.name, compress=False)

    compressing = [cpu_seconds(compress, files, store) for _ in range(rounds)]
    decompressing = [cpu_seconds(decompress, files, out) for _ in range(rounds)]
    figures = {
        "bytes": sum(file.stat().st_size for file in store.iterdir()),
        "compress_seconds": statistics.median(compressing),
        "decompress_seconds": statistics.median(decompressing),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
