"""Keys that are equal for attributes, or for computations, that mean the same."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from slicewise.hlo.ir import Computation
from slicewise.passes.tuning import tuning


class _Identity:
    """Equal for the same object. Unlike a bare `id`, it keeps another from taking its address."""

    def __init__(self, held: object) -> None:
        self.held = held

    def __hash__(self) -> int:
        return id(self.held)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.held is other.held


def key_of_attribute(value: Any) -> Hashable:
    """Equal only for attributes that mean the same."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tobytes() if value.size <= 16 * tuning().folded_elements else _Identity(value)
    return repr(value) if isinstance(value, dict) else value


def form_of(function: Computation) -> Hashable:
    """Equal for functions that differ only in their names."""
    number = {op: k for k, op in enumerate(function.instructions)}
    ops = [
        (
            op.opcode,
            op.type,
            *map(number.get, op.operands),
            *op.attrs,
            *map(key_of_attribute, op.attrs.values()),
        )
        for op in function.instructions
    ]
    return *ops, number[function.root]
