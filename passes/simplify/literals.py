"""The contents of values that are known while compiling."""

from __future__ import annotations

import numpy as np

from slicewise.hlo.interpreter import evaluate
from slicewise.hlo.ir import Instruction
from slicewise.passes.tuning import tuning


def literal_of(value: Instruction) -> np.ndarray | None:
    """The array, unless it is unknown or would have to be built at a large size."""
    if value.opcode == "constant":
        return value.attrs["literal"]
    if value.opcode not in ("iota", "broadcast") or value.array.size > tuning().folded_elements:
        return None
    if (scalar := uniform_value(value)) is not None:
        return np.full(value.shape, scalar)
    operands = [literal_of(operand) for operand in value.operands]
    return None if any(each is None for each in operands) else evaluate(value, operands)


def uniform_value(value: Instruction) -> np.ndarray | None:
    """The scalar that every element is."""
    if value.opcode == "broadcast":
        value = value.operands[0]
    if value.opcode == "constant" and value.array.size == 1:
        return value.attrs["literal"].reshape(())
    return None


def integer_of(value: Instruction) -> int | None:
    scalar = uniform_value(value)
    return int(scalar) if scalar is not None and value.array.element.is_integer else None


def is_uniform(literal: np.ndarray) -> bool:
    """Whether all elements have the same bits."""
    rows = np.ascontiguousarray(literal).reshape(-1, 1).view(np.uint8)
    return bool((rows[-1] == rows[0]).all() and (rows == rows[0]).all())
