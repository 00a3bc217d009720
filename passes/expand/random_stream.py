"""`rng`, which draws from the stream whose position and seed are kept in a variable."""

from __future__ import annotations

import math

from slicewise.hlo.types import F64, U64, ArrayType, RefType, TupleType
from slicewise.hlo.variables import RANDOM_STREAM, RANDOM_STREAM_TYPE
from slicewise.passes.expand.arrays import Array, Expansion, Results, where


def get_and_update_state(graph: Expansion) -> Results:
    name, container, _ = RANDOM_STREAM
    cell = graph.add("variable", (), RefType(RANDOM_STREAM_TYPE), name=name, container=container)
    state = graph.add("read-ref", [cell])
    graph.add("write-ref", [cell, state + graph.constant([graph.attrs["delta"], 0], U64)])
    return state.apply("copy")  # The replacement comes last.


def rng(graph: Expansion, first: Array, second: Array) -> Results:
    result, is_normal = graph.original.array, graph.attrs["distribution"] == "rng_normal"
    words = ArrayType(U64, (2 if is_normal else 1, result.size))
    state = graph.add("rng-get-and-update-state", delta=words.size).reverse(0)
    type_ = TupleType((state.type, words))
    bits = graph.add("rng-bit-generator", [state], type_, algorithm="rng_three_fry").parts()[1]
    if is_normal:
        return _normal(bits, first, second).reshape(*result.shape)
    return _uniform(bits[0], first, second).reshape(*result.shape)


def _fraction(bits: Array) -> Array:
    return (bits >> 11).convert(F64) * 2.0**-53


def _normal(bits: Array, mean: Array, deviation: Array) -> Array:
    """The transform of Box and Muller."""
    radius = ((-_fraction(bits[0])).apply("log-plus-one") * -2).apply("sqrt")
    standard = radius * (_fraction(bits[1]) * math.tau).apply("cosine")
    return (standard * deviation.convert(F64) + mean.convert(F64)).convert(mean.element)


def _uniform(bits: Array, low: Array, high: Array) -> Array:
    wide = U64 if low.element.is_integer else F64
    span = high.convert(wide) - low.convert(wide)
    above = bits.apply("remainder", span) if wide is U64 else _fraction(bits) * span
    drawn = (above + low.convert(wide)).convert(low.element)
    return where((drawn >= low) & (drawn < high), drawn, low)  # Rounding can reach `high`.
