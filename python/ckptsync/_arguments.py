"""Checks arguments when they are given, so that a mistake does not cost a save at its end."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import SupportsFloat, SupportsIndex

from ._errors import InvalidError


def whole_number(name: str, value: SupportsIndex | None) -> int | None:
    if value is None:
        return None
    if not hasattr(value, "__index__") or not 0 <= operator.index(value) < 2**63:
        raise InvalidError(f"`{name}` must be a whole number that is not negative, not {value!r}")
    return operator.index(value)


def numbers(metrics: Mapping[str, SupportsFloat] | None) -> dict[str, float]:
    """Also takes tensors that hold one number."""
    if not isinstance(metrics or {}, Mapping):
        raise InvalidError(f'`metrics` must be a dict such as {{"loss": 1.8}}, not {metrics!r}')
    converted = {}
    for name, value in (metrics or {}).items():
        try:
            converted[str(name)] = float(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InvalidError(f"the metric {name!r} is not a number: {error}") from None
    return converted
