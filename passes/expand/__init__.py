"""Lower many ops to few: rewrite each op that the emitter does not know into ones that it does."""

from __future__ import annotations

from collections.abc import Callable

from slicewise.hlo.ir import Instruction
from slicewise.hlo.types import S32, U32, ArrayType, TupleType, leaves
from slicewise.passes.expand import (
    bits,
    convolutions,
    custom_calls,
    factorizations,
    fourier,
    normalization,
    random_bits,
    random_stream,
    sorting,
    sums,
    windows,
)
from slicewise.passes.expand.arrays import Array, Expansion, Results


def _dimension_size(graph: Expansion, operand: Array) -> Results:
    (axis,) = graph.attrs["dimensions"]
    return graph.constant(operand.shape[axis], S32)


def _shape_of(graph: Expansion, operand: Array) -> Results:
    return graph.constant(operand.shape, S32)


def _only_device(graph: Expansion) -> Results:
    return graph.zeros(graph.original.array)


def _unchanged(graph: Expansion, operand: Array) -> Results:
    return operand


def _copy_start(graph: Expansion, operand: Array) -> Results:
    return operand, operand, graph.constant(0, U32)


def _copy_done(graph: Expansion, started: Array) -> Results:
    return started.parts()[0]


# A rule takes the graph to add to and the operands, and returns an array or a tuple's elements.
RULES: dict[str, Callable[..., Results]] = {
    "reduce-window": windows.reduce_window,
    "select-and-scatter": windows.select_and_scatter,
    "convolution": convolutions.convolution,
    "sort": sorting.sort,
    "topk": sorting.topk,
    "fft": fourier.fft,
    "cholesky": factorizations.cholesky,
    "triangular-solve": factorizations.triangular_solve,
    "rng-bit-generator": random_bits.rng_bit_generator,
    "rng": random_stream.rng,
    "rng-get-and-update-state": random_stream.get_and_update_state,
    "stochastic-convert": random_bits.stochastic_convert,
    "batch-norm-inference": normalization.inference,
    "batch-norm-training": normalization.training,
    "batch-norm-grad": normalization.gradient,
    "domain": _unchanged,
    "copy-start": _copy_start,
    "copy-done": _copy_done,
    "bitcast": bits.bitcast,
    "bitcast-convert": bits.bitcast_convert,
    "custom-call": custom_calls.custom_call,
    "get-dimension-size": _dimension_size,
    "shape-of": _shape_of,
    "replica-id": _only_device,
    "partition-id": _only_device,
}
# A custom call's declared type cannot be trusted until its rule has checked it, and the others
# may give nested tuples and tokens.
_EXPANDED_WHEN_EMPTY = ("custom-call", "domain", "copy-done")


def expand(instruction: Instruction) -> list[Instruction] | None:
    """New instructions, in order, of which the last replaces this one; None for a core op."""
    is_sum = sums.has_irregular_sum(instruction)
    rule = sums.regular_sums if is_sum else RULES.get(instruction.opcode)
    if rule is None or _is_elementwise_bitcast(instruction):
        return None
    graph = Expansion(instruction)
    types = [type_ for _, type_ in leaves(instruction.type) if isinstance(type_, ArrayType)]
    results: Results
    if instruction.opcode not in _EXPANDED_WHEN_EMPTY and all(type_.size == 0 for type_ in types):
        results = [graph.zeros(type_) for type_ in types]
    else:
        results = rule(graph, *(Array(graph, operand) for operand in instruction.operands))
    if not isinstance(results, Array):
        is_tuple = isinstance(instruction.type, TupleType)
        results = graph.add("tuple", results) if is_tuple else results[0]
    if results.instruction in instruction.operands:
        results = graph.add("copy", [results])
    replacement = results.instruction
    assert replacement.type == instruction.type, f"{instruction} became {replacement}"
    replacement.name = instruction.name
    return graph.graph.needed([replacement])


def _is_elementwise_bitcast(instruction: Instruction) -> bool:
    return (
        instruction.opcode == "bitcast-convert"
        and instruction.array.element.bytes == instruction.operands[0].array.element.bytes
    )
