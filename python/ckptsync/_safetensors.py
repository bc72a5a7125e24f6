"""Reads one tensor of a safetensors file: eight bytes of length, a JSON header, and the data."""

from __future__ import annotations

import json
import math
from typing import IO, Any

from ._errors import InvalidError, NotFoundError, UnsupportedError

# The format's own limit.
LARGEST_HEADER = 100_000_000
# Each type's name in PyTorch and NumPy, and its size.
TYPES = {
    "BOOL": ("bool", 1),
    "F8_E4M3": ("float8_e4m3fn", 1),
    "F8_E5M2": ("float8_e5m2", 1),
    "BF16": ("bfloat16", 2),
    "C64": ("complex64", 8),
    **{f"F{bits}": (f"float{bits}", bits // 8) for bits in (16, 32, 64)},
    **{f"I{bits}": (f"int{bits}", bits // 8) for bits in (8, 16, 32, 64)},
    **{f"U{bits}": (f"uint{bits}", bits // 8) for bits in (8, 16, 32, 64)},
}


def read_tensor(file: IO[bytes], name: str, framework: str) -> Any:
    if framework not in ("torch", "numpy"):
        raise InvalidError(f'`framework` must be "torch" or "numpy", not {framework!r}')
    dtype, shape, start, length = locate(file, name)
    file.seek(start)
    data = bytearray(length)
    file.readinto(data)  # type: ignore[attr-defined]
    if framework == "torch":
        import torch

        flat = (
            torch.frombuffer(data, dtype=torch.uint8) if data else torch.empty(0, dtype=torch.uint8)
        )
        return flat.view(getattr(torch, dtype)).reshape(shape)
    import numpy

    try:
        return numpy.frombuffer(data, dtype=dtype).reshape(shape)
    except TypeError:
        raise UnsupportedError(f"NumPy has no type {dtype}", 'use framework="torch"') from None


def locate(file: IO[bytes], name: str) -> tuple[str, list[int], int, int]:
    """The tensor's type, its shape, and the offset and length of its bytes."""
    size = file.seek(0, 2)
    file.seek(0)
    header_length = int.from_bytes(file.read(8), "little")
    malformed = InvalidError(f"{file.name} is not a valid safetensors file")
    if header_length > min(size - 8, LARGEST_HEADER):
        raise malformed
    text = file.read(header_length)
    try:
        tensors = {key: it for key, it in json.loads(text).items() if key != "__metadata__"}
        if name not in tensors:
            raise NotFoundError(
                f"{file.name} has no tensor {name!r}", f"it has {list(tensors)[:20]}"
            )
        tensor = tensors[name]
        if tensor["dtype"] not in TYPES:
            raise UnsupportedError(f"{name} has the unknown type {tensor['dtype']}")
        (dtype, item_size), shape = TYPES[tensor["dtype"]], list(tensor["shape"])
        start, end = tensor["data_offsets"]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise malformed from None
    if not all(isinstance(it, int) and it >= 0 for it in [start, end, *shape]):
        raise malformed
    if end - start != math.prod(shape) * item_size or 8 + header_length + end > size:
        raise malformed
    return dtype, shape, 8 + header_length + start, end - start
