"""Rough costs of ops, in units of one addition."""

from __future__ import annotations

import math
from enum import StrEnum

from slicewise.hlo.ir import Instruction
from slicewise.hlo.ops import ELEMENTWISE
from slicewise.hlo.types import PRED, ArrayType
from slicewise.passes.flat import result_arrays, simple_combiner
from slicewise.passes.target import Target
from slicewise.passes.tuning import tuning

MATH_COST = 24  # Of an exponential, a logarithm or their like.


class KernelKind(StrEnum):
    """How a kernel is made into code."""

    REGISTERS = "registers"  # Inline, as straight-line code.
    LOOPS = "loops"  # Inline, as a loop nest.
    ROUTINE = "routine"  # Inline, as an algorithm of its own, such as a sort.
    LIBRARY = "library"  # BLAS or LAPACK.
    HOST = "host"  # Python.


# An element of one of these is an element of its operand, at an index that no data affects.
VIEWS = frozenset({"reshape", "broadcast", "transpose", "slice", "reverse", "windows"})
_DIVISIONS = ("divide", "sqrt", "rsqrt", "remainder")
_LONG_MATH = ("power", "atan2", "tan", "cbrt", "asinh", "acosh", "lgamma", "digamma")
_MATH = [
    "exponential",
    "exponential-minus-one",
    "exp2",
    "log",
    "log-plus-one",
    "log2",
    "logistic",
    "sine",
    "cosine",
    "asin",
    "acos",
    "sinh",
    "cosh",
    "tanh",
    "atanh",
    "erf",
]
OPCODE_COSTS = (
    dict.fromkeys(ELEMENTWISE, 1)
    | dict.fromkeys(_DIVISIONS, 8)
    | dict.fromkeys(_MATH, MATH_COST)
    | dict.fromkeys(_LONG_MATH, 60)
)


def arithmetic_cost(op: Instruction) -> int:
    """The cost of one element of the result, given the operands' elements."""
    if op.opcode in ("reduce", "dot"):
        return summed_length(op)
    return OPCODE_COSTS.get(op.opcode, 0)


def memory_cost(size: int, target: Target) -> int:
    """The cost of a load or a store in an array of so many bytes. It doubles with each cache."""
    second = target.second_cache_bytes
    return 1 << sum(size > cache for cache in (target.first_cache_bytes, second, 4 * second))


def summed_axes(op: Instruction) -> tuple[int, ...]:
    """The axes of its first operand that a reduce or a dot sums over."""
    return op.attrs["dimensions" if op.opcode == "reduce" else "lhs_contracting_dims"]


def summed_length(op: Instruction) -> int:
    return math.prod(op.operands[0].shape[axis] for axis in summed_axes(op))


def is_unrolled(op: Instruction) -> bool:
    """Whether a reduce or dot is so short that it is written out, and fuses like any other op."""
    if "packs" in op.attrs:
        return False
    return summed_length(op) <= (
        tuning().unrolled_reduce if op.opcode == "reduce" else tuning().unrolled_dot
    )


def is_looped(op: Instruction, opcode: str) -> bool:
    """Whether the op is a reduce or a dot, as asked, with a loop over its terms."""
    return op.opcode == opcode and not is_unrolled(op)


def iteration_space(op: Instruction) -> tuple[int, ...]:
    """The shape that a kernel runs over to store this op."""
    if op.opcode == "reduce":
        is_loop = not is_unrolled(op)
        shape, axes = op.operands[0].shape, op.attrs["dimensions"]
        return tuple(size for axis, size in enumerate(shape) if is_loop or axis not in axes)
    if op.opcode in ("dynamic-update-slice", "scatter"):
        return op.operands[1 if op.opcode == "dynamic-update-slice" else -1].shape
    return op.shape


def has_lanes(value: Instruction, lanes: int) -> bool:
    """Whether, in a tile of so many members, its last axis is computed as one vector."""
    return lanes > 1 and result_arrays(value)[0].shape[-1:] == (lanes,)


def lane_size(value: Instruction, lanes: int) -> int:
    """How many scalars or vectors the (first) result is."""
    return result_arrays(value)[0].size // (lanes if has_lanes(value, lanes) else 1)


def is_vote(op: Instruction, lanes: int) -> bool:
    """Whether it says if any lane is true."""
    if op.opcode != "reduce" or op.type != ArrayType(PRED) or op.operands[0].shape != (lanes,):
        return False
    return simple_combiner(op.attrs["to_apply"]) == "or"


def updates_memory(op: Instruction) -> bool:
    """Whether this is an update that stores its block alone, instead of making a new array."""
    if op.opcode != "dynamic-update-slice":
        return False
    is_static = all(start.opcode == "constant" for start in op.operands[2:])
    return op.array.size > (tuning().register_elements if is_static else tuning().selected_elements)


def routine_tasks(count: int, work: int) -> int:
    """How many tasks share a batch of `count` members, each of `work` operations."""
    return min(count, tuning().routine_tasks) if count * work >= tuning().shared_routine_work else 1
