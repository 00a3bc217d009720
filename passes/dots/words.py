"""Packs neighbouring terms of a dot of narrow numbers into words of 32 bits.

One instruction then multiplies all the numbers of two words and adds them to a total. The dot's
`packs` names the types in the words of its two operands.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from slicewise.hlo.ir import Instruction
from slicewise.hlo.types import BF16, F32, S8, S16, S32, U8, U32, ElementType
from slicewise.passes.dots.copies import stored
from slicewise.passes.dots.sides import Side, dot_of
from slicewise.passes.expand.arrays import Array, Expansion
from slicewise.passes.expand.bits import unsigned
from slicewise.passes.graph import Graph
from slicewise.passes.target import Target
from slicewise.passes.tuning import tuning

_TOTAL_OF = {BF16: F32, S8: S32, U8: S32, S16: S32}


def in_words(
    graph: Graph, op: Instruction, sides: Sequence[Side], target: Target
) -> Instruction | None:
    if any(
        each.value.opcode != "convert" or each.reuse < tuning().packed_from_reuse for each in sides
    ):
        return None
    sides = [replace(each, value=each.value.operands[0]) for each in sides]
    left, right = (each.value.array.element for each in sides)
    if any(
        each.repeats or _TOTAL_OF.get(each.value.array.element) is not op.array.element
        for each in sides
    ):
        return None
    offered = target.word_products
    options = [
        (left, right),
        *[(S8, U8)] * (left is right is S8),
        *[(S16, S16)] * (left is not BF16),
    ]
    packs = next((each for each in options if each in offered or each[::-1] in offered), None)
    lengths = [sides[0].value.shape[axis] for axis in sides[0].summed]
    if packs is None or max(lengths, default=0) < tuning().short_loop:
        return None
    expansion = Expansion(op, graph)
    arrays = [Array(expansion, each.value) for each in sides]
    is_shifted = (right, packs[1]) == (S8, U8)
    narrow = [arrays[0], arrays[1] ^ -128 if is_shifted else arrays[1]]
    packed = [
        replace(side, value=_packed(array, side.summed[lengths.index(max(lengths))], element))
        for side, array, element in zip(sides, narrow, packs, strict=True)
    ]
    product = Array(expansion, dot_of(graph, op, packed, packs=" ".join(map(str, packs))))
    if is_shifted:  # Each number on the right has become 128 larger.
        product -= _row_sums(arrays[0], sides[0], product.shape) * 128
    return product.instruction


def _packed(array: Array, axis: int, element: ElementType) -> Instruction:
    count = 4 // element.bytes
    array = array.convert(element) if array.element.bytes < element.bytes else array
    bits = array.bitcast(unsigned(element)).pad({axis: (0, -array.shape[axis] % count, 0)})
    parts = [
        bits[(*[slice(None)] * axis, slice(k, None, count))].convert(U32) for k in range(count)
    ]
    words = parts[0]
    for k in range(1, count):
        words |= parts[k] << 8 * element.bytes * k
    return stored(array.graph.graph, words.instruction)


def _row_sums(array: Array, side: Side, shape: Sequence[int]) -> Array:
    graph, kept = array.graph, sorted([*side.batch, *side.free])
    operands = [array.convert(S32), graph.constant(0, S32)]
    sums = graph.add("reduce", operands, dimensions=side.summed, to_apply=graph.adder(S32))
    in_order = sums.transpose(map(kept.index, (*side.batch, *side.free)))
    return in_order.broadcast(shape, range(len(kept)))
