"""Recognizes the reducers that are one plain op, such as a sum, however they are spelled."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from slicewise.hlo.ir import Computation, Instruction
from slicewise.hlo.ops import ASSOCIATIVE, CALLS, IDENTITIES
from slicewise.hlo.types import ArrayType


class _Formula(NamedTuple):
    opcode: str | None  # "parameter", an associative op of two parameters, or None for all else.
    reads: frozenset[int]  # The numbers of the parameters that it depends on.


_Traced: TypeAlias = "_Formula | list[_Traced]"  # A list stands for a tuple.


def combiners(reducer: Computation) -> list[str | None]:
    """For each result, the associative op that makes it from its own two parameters, or None.

    It is None too if another result reads those parameters, as a running mean reads its count.
    """
    count = len(reducer.parameters) // 2
    root = _trace(reducer, [_Formula("parameter", frozenset([n])) for n in range(2 * count)])
    results = [_whole(each) for each in (root if isinstance(root, list) else [root] * count)]

    def stands_alone(k: int) -> bool:
        own, others = {k, count + k}, results[:k] + results[k + 1 :]
        return results[k].reads == own and all(own.isdisjoint(each.reads) for each in others)

    return [each.opcode if stands_alone(k) else None for k, each in enumerate(results)]


def float_sums(op: Instruction) -> list[int]:
    """The results of a `reduce` or `reduce-window` that are sums of real or complex floats."""
    return [
        k
        for k, opcode in enumerate(combiners(op.attrs["to_apply"]))
        if opcode == "add" and op.operands[k].array.element.kind in ("float", "complex")
    ]


def _trace(computation: Computation, arguments: Sequence[_Traced]) -> _Traced:
    values: dict[Instruction, _Traced] = {}
    for op in computation.instructions:
        operands = [values[operand] for operand in op.operands]
        if op.opcode == "parameter":
            values[op] = arguments[op.attrs["number"]]
        elif op.opcode in CALLS:
            values[op] = _trace(op.called[0], operands)
        elif op.opcode == "tuple":
            values[op] = operands
        elif op.opcode == "get-tuple-element" and isinstance(operands[0], list):
            values[op] = operands[0][op.attrs["index"]]
        elif op.opcode in (*IDENTITIES, "reshape") or _only_widens_a_sum(op, operands, computation):
            values[op] = operands[0]
        else:
            of_parameters = all(_whole(each).opcode == "parameter" for each in operands)
            opcode = op.opcode if op.opcode in ASSOCIATIVE and of_parameters else None
            values[op] = _Formula(opcode, _whole(operands).reads)
    return values[computation.root]


def _whole(value: _Traced) -> _Formula:
    if isinstance(value, _Formula):
        return value
    return _Formula(None, frozenset().union(*(_whole(each).reads for each in value)))


def _only_widens_a_sum(op: Instruction, operands: Sequence[_Traced], inside: Computation) -> bool:
    """Whether this is one of the conversions in `narrow(widen(a) + widen(b))`.

    That is how XLA's optimizer writes a sum of half types.
    """
    if op.opcode != "convert":
        return False
    before, after = op.operands[0].array.element, op.array.element
    if before.kind != "float" or after.kind != "float":
        return False
    if _whole(operands[0]).opcode == "add":
        return all(each.type == ArrayType(after) for each in inside.parameters)
    return after is before or after.bytes > before.bytes
