"""The ops that make and use random bits, with the bits that XLA's CPU backend gives.

The two ciphers are Threefry-2x32-20 and Philox-4x32-10, of Salmon and others, "Parallel random
numbers: as easy as 1, 2, 3". The state is a key followed by a counter.
"""

from __future__ import annotations

import math

from slicewise.hlo.types import F32, F64, U32, U64, ArrayType, TupleType
from slicewise.passes.expand.arrays import Array, Expansion, Results, concatenate, stack, where
from slicewise.passes.expand.bits import unsigned

THREEFRY_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
THREEFRY_PARITY = 0x1BD11BDA
PHILOX_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
PHILOX_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)


def stochastic_convert(graph: Expansion, operand: Array, random: Array) -> Results:
    value = operand.convert(F64 if operand.element is F64 else F32)
    magnitude = value.apply("abs")
    whole = magnitude.apply("floor")
    threshold = ((magnitude - whole) * 2.0 ** (8 * random.element.bytes)).convert(random.element)
    rounded = where(random < threshold, whole + 1, whole)
    return where(value < 0, -rounded, rounded).convert(graph.original.array.element)


def rng_bit_generator(graph: Expansion, state: Array) -> Results:
    assert isinstance(graph.original.type, TupleType)
    result = graph.original.type.elements[1]
    assert isinstance(result, ArrayType)
    if result.size == 0:
        return state, graph.zeros(result)
    generate = _threefry_bits if graph.attrs["algorithm"] == "rng_three_fry" else _philox_bits
    state, bits = generate(state, result)
    return state, bits.convert(unsigned(result.element)).bitcast(result.element)


def _split(wide: Array) -> list[Array]:
    return [wide.convert(U32), (wide >> 32).convert(U32)]


def _join(low: Array, high: Array) -> Array:
    return low.convert(U64) | (high.convert(U64) << 32)


def _threefry_bits(state: Array, result: ArrayType) -> tuple[Array, Array]:
    wide, shape = result.element.bytes == 8, list(result.shape or (1,))
    # The two narrow words of a block are neighbours along the first even axis, or else the longest.
    even = [axis for axis, size in enumerate(shape) if size % 2 == 0]
    axis = even[0] if even else shape.index(max(shape))
    length = shape[axis]
    if not wide:
        shape[axis] = -(-length // 2)
    blocks = math.prod(shape)
    counters = state.graph.iota([blocks], 0, U64) + state[1]
    words = _threefry(_split(state[0]), _split(counters))
    following = concatenate([state[:1], state[1:2] + blocks, state[2:]])
    if wide:
        return following, _join(*words).reshape(*result.shape)
    pairs = stack([word.reshape(*shape) for word in words], axis + 1)
    shape[axis] *= 2
    bits = pairs.reshape(*shape)[(*[slice(None)] * axis, slice(length))]
    return following, bits.reshape(*result.shape)


def _threefry(key: list[Array], counter: list[Array]) -> tuple[Array, Array]:
    schedule = [counter[0].like(each) for each in (*key, key[0] ^ key[1] ^ THREEFRY_PARITY)]
    a, b = counter[0] + schedule[0], counter[1] + schedule[1]
    for group in range(1, 6):
        for distance in THREEFRY_ROTATIONS[(group - 1) % 2]:
            a += b
            b = ((b << distance) | (b >> (32 - distance))) ^ a
        a += schedule[group % 3]
        b += schedule[(group + 1) % 3] + group
    return a, b


def _philox_bits(state: Array, result: ArrayType) -> tuple[Array, Array]:
    wide = result.element.bytes == 8
    blocks = -(-result.size // (2 if wide else 4))
    # A state of two words has no room for the counter's upper half, and the key stands in for it.
    has_upper = state.shape[0] > 2
    lower, upper = state[1], state[2 if has_upper else 0]

    def advanced(steps: Array) -> tuple[Array, Array]:
        total = steps + lower
        return total, (total < lower).convert(U64) + upper

    low, high = advanced(state.graph.iota([blocks], 0, U64))
    words = _philox(_split(state[0]), _split(low) + _split(high))
    if wide:
        words = [_join(*words[:2]), _join(*words[2:])]
    bits = stack(words, 1).reshape(blocks * len(words))[: result.size]
    counter = advanced(lower.like(blocks))[: 2 if has_upper else 1]
    return concatenate([state[:1], stack(counter)]), bits.reshape(*result.shape)


def _philox(key: list[Array], words: list[Array]) -> list[Array]:
    for _ in range(10):
        low0, high0 = _split(words[0].convert(U64) * PHILOX_MULTIPLIERS[0])
        low1, high1 = _split(words[2].convert(U64) * PHILOX_MULTIPLIERS[1])
        words = [high1 ^ words[1] ^ key[0], low1, high0 ^ words[3] ^ key[1], low0]
        key = [part + step for part, step in zip(key, PHILOX_KEY_STEPS, strict=True)]
    return words
