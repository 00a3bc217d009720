"""Largest and smallest elements, and their positions, as reductions that vectorize."""

from __future__ import annotations

from typing import Any

import numpy as np

from slicewise.hlo.ir import Computation, Instruction
from slicewise.hlo.ops import make
from slicewise.hlo.types import BF16, F16, S16, S32, ArrayType, ElementType
from slicewise.passes.costs import is_unrolled
from slicewise.passes.flat import outputs, simple_combiner
from slicewise.passes.graph import Graph
from slicewise.passes.simplify.literals import integer_of, literal_of, uniform_value
from slicewise.passes.tuning import tuning


def first_extreme_position(graph: Graph, op: Instruction) -> Instruction | None:
    """`op` is an element of a reduce's tuple.

    One reduction over pairs of a value and its position is a chain of dependent selects. Finding
    the extreme value, and then the first position that holds it or a NaN, gives the same answer.
    """
    whole = op.operands[0]
    if op.attrs["index"] != 1 or len(whole.operands) != 4 or len(whole.attrs["dimensions"]) != 1:
        return None
    values, positions, least, first = whole.operands
    (axis,), element = whole.attrs["dimensions"], values.array.element
    opcode, start = _extremum_of(whole.attrs["to_apply"]), uniform_value(least)
    if opcode is None or start is None or integer_of(first) != 0:
        return None
    if element.kind == "complex":
        return None
    last = np.iinfo(op.array.element.dtype).max
    if start != _identity(opcode, element) or values.shape[axis] > last:
        return None
    if not _counts_along(positions, axis):
        return None
    extreme = graph.op(
        "reduce", values, least, dimensions=(axis,), to_apply=_combiner(opcode, element)
    )
    kept = [each for each in range(len(values.shape)) if each != axis]
    holds = graph.op(
        "compare", values, graph.broadcast(extreme, values.shape, kept), direction="EQ"
    )
    if element.kind == "float":
        holds = graph.op("or", holds, graph.op("compare", values, values, direction="NE"))
    is_wider = max(element.bytes, 4) < op.array.element.bytes
    if is_wider and tuning().narrow_positions_from <= values.array.size < 1 << 31:
        # Narrow positions leave the vectors as many lanes as the values do.
        positions = graph.op("iota", type_=ArrayType(S32, values.shape), iota_dimension=axis)
        last = np.iinfo(np.int32).max
    nowhere = graph.scalar(last, positions)
    candidates = graph.op("select", holds, positions, graph.broadcast(nowhere, values.shape))
    smallest = _combiner("minimum", positions.array.element)
    found = graph.op("reduce", candidates, nowhere, dimensions=(axis,), to_apply=smallest)
    return graph.op("convert", found, type_=op.type)


def extremum_of_halves(graph: Graph, op: Instruction) -> Instruction | None:
    """Processors compare 16-bit integers, but few compare 16-bit floats."""
    opcode, element = simple_combiner(op.attrs["to_apply"]), op.array.element
    if element not in (F16, BF16) or opcode not in ("maximum", "minimum") or is_unrolled(op):
        return None

    def with_number(opcode: str, value: Instruction, number: int, **attrs: Any) -> Instruction:
        other = graph.broadcast(graph.scalar(number, value), value.shape)
        return graph.op(opcode, value, other, **attrs)

    def flipped(bits: Instruction) -> Instruction:
        """Between a float's bits and an integer in the same order, either way."""
        sign = with_number("shift-right-arithmetic", bits, 15)
        return graph.op("xor", bits, with_number("and", sign, 0x7FFF))

    def key(value: Instruction) -> Instruction:
        bits = graph.op("bitcast-convert", value, type_=ArrayType(S16, value.shape))
        infinity = int(np.array(np.inf, element.dtype).view(np.int16))
        is_nan = with_number("compare", with_number("and", bits, 0x7FFF), infinity, direction="GT")
        winner = graph.scalar(0x7FFF if opcode == "maximum" else -0x8000, bits)  # Also a NaN.
        return graph.op("select", is_nan, graph.broadcast(winner, value.shape), flipped(bits))

    attrs: dict[str, Any] = {
        "dimensions": op.attrs["dimensions"],
        "to_apply": _combiner(opcode, S16),
    }
    extreme = graph.op("reduce", *map(key, op.operands), **attrs)
    return graph.op("bitcast-convert", flipped(extreme), type_=op.type)


def _extremum_of(reducer: Computation) -> str | None:
    """The extremum that the reducer finds, if it keeps the first of equal values, or of NaNs."""
    names = dict(zip(reducer.parameters, ("best", "at", "value", "position"), strict=True))

    def spelled(op: Instruction, depth: int) -> str:
        if op in names or not depth or op.attrs.get("total_order"):
            return names.get(op, "?")
        parts = [spelled(operand, depth - 1) for operand in op.operands]
        parts = sorted(parts) if op.opcode in ("and", "or") else parts
        return f"{op.attrs.get('direction', op.opcode)}({','.join(parts)})"

    found = [spelled(result, 5) for result in outputs(reducer)]
    is_float = reducer.parameters[0].array.element.kind == "float"
    for opcode, direction in (("maximum", "GT"), ("minimum", "LT")):
        beats = f"{direction}(best,value)"
        for wins in [f"or({beats},NE(best,best))", *[beats] * (not is_float)]:
            stays = f"or({','.join(sorted([wins, 'and(EQ(best,value),LT(at,position))']))})"
            if found == [f"select({wins},best,value)", f"select({stays},at,position)"]:
                return opcode
    return None


def _identity(opcode: str, element: ElementType) -> float:
    if element.kind == "float":
        return -np.inf if opcode == "maximum" else np.inf
    if element.kind == "pred":
        return opcode == "minimum"
    limits = np.iinfo(element.dtype)
    return limits.min if opcode == "maximum" else limits.max


def _counts_along(positions: Instruction, axis: int) -> bool:
    if positions.opcode == "iota":
        return bool(positions.attrs["iota_dimension"] == axis)
    if positions.opcode == "broadcast" and positions.attrs["dimensions"] == (axis,):
        return _counts_along(positions.operands[0], 0)
    literal = literal_of(positions)
    return literal is not None and np.array_equal(literal, np.indices(literal.shape)[axis])


def _combiner(opcode: str, element: ElementType) -> Computation:
    pair = [make("parameter", (), ArrayType(element), name=f"side.{k}", number=k) for k in range(2)]
    root = make(opcode, pair)
    return Computation(f"{opcode}.{element}", [*pair, root], root)
