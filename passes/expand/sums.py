"""Brings every sum of floats into one form: a single operand, a plain `add`, and f32 at least.

Later stages keep long sums accurate, and have only that form to recognize.
"""

from __future__ import annotations

from collections.abc import Sequence

from slicewise.hlo.ir import Computation, Instruction
from slicewise.hlo.reducers import float_sums
from slicewise.hlo.types import BF16, F16, F32
from slicewise.passes.expand.arrays import Array, Expansion, Results
from slicewise.passes.flat import simple_combiner


def has_irregular_sum(op: Instruction) -> bool:
    """Whether this is a `reduce` or `reduce-window` with a sum that is not yet in that form."""
    if op.opcode not in ("reduce", "reduce-window") or not float_sums(op):
        return False
    return op.operands[0].array.element in (F16, BF16) or not simple_combiner(op.attrs["to_apply"])


def regular_sums(graph: Expansion, *operands: Array) -> Results:
    """One op for each sum, and one for all other results."""
    count, sums = len(operands) // 2, float_sums(graph.original)

    def reduced(arrays: Sequence[Array], reducer: Computation) -> list[Array]:
        attrs = graph.attrs | {"to_apply": reducer}
        return graph.add(graph.original.opcode, arrays, None, **attrs).parts()

    results: dict[int, Array] = {}
    for k in sums:
        element = operands[k].element
        wide = F32 if element in (F16, BF16) else element
        (total,) = reduced([each.convert(wide) for each in operands[k::count]], graph.adder(wide))
        results[k] = total.convert(element)
    if others := [k for k in range(count) if k not in sums]:
        arrays = [operands[start + k] for start in (0, count) for k in others]
        results |= zip(others, reduced(arrays, _reducer_of(graph.original, others)), strict=True)
    return [results[k] for k in range(count)]


def _reducer_of(op: Instruction, kept: Sequence[int]) -> Computation:
    """The op's reducer for some of its results, which do not depend on the others."""
    graph, count = Expansion(op), len(op.operands) // 2
    elements = [operand.array.element for operand in op.operands]
    numbers = [start + k for start in (0, count) for k in kept]
    given = dict(zip(numbers, graph.parameters(elements[n] for n in numbers), strict=True))
    arguments = [given.get(n) or graph.constant(0, each) for n, each in enumerate(elements)]
    every = graph.add("call", arguments, to_apply=op.attrs["to_apply"]).parts()
    root = graph.add("tuple", [every[k] for k in kept]) if len(kept) > 1 else every[kept[0]]
    return graph.computation("others", root)
