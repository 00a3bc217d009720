"""The fixed table of custom calls. A target's name selects a rule here and nothing else."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from slicewise.hlo.custom_calls import IDENTITY_TARGETS, describe_target
from slicewise.hlo.errors import UnsupportedError
from slicewise.hlo.types import S32, ArrayType, TupleType
from slicewise.passes.expand import lapack, sorting, sparse
from slicewise.passes.expand.arrays import Array, Expansion, Results
from slicewise.passes.expand.lapack import expect, require


def custom_call(graph: Expansion, *operands: Array) -> Results:
    target = graph.attrs["custom_call_target"]
    if target not in TARGETS:
        raise UnsupportedError(f"{graph.original.name}: not supported: {describe_target(target)}")
    return TARGETS[target](graph, *operands)


def _identity(graph: Expansion, *operands: Array) -> Results:
    types = [each.instruction.type for each in operands]
    require(graph, types == [graph.original.type], "one operand, of the type of its result")
    return operands[0]


def _sink(graph: Expansion, *operands: Array) -> Results:
    """It keeps its operand alive for those who read XLA's output, and has no effect."""
    require(graph, graph.original.type == TupleType(()), "no result")
    return []


def _only_array(graph: Expansion, operands: tuple[Array, ...]) -> Array:
    kinds = [type(each.instruction.type) for each in operands]
    require(graph, kinds == [ArrayType], "one array as its operand")
    return operands[0]


def _elementwise(opcode: str, graph: Expansion, *operands: Array) -> Results:
    operand = _only_array(graph, operands)
    require(graph, operand.element.kind == "float", "an operand of floats")
    expect(graph, [operand.type], [operand.type])
    return operand.apply(opcode)


def _top_k(graph: Expansion, *operands: Array) -> Results:
    """Only the type of the result says how many."""
    operand, declared = _only_array(graph, operands), graph.original.type
    require(graph, operand.element.kind != "complex", "an operand that has an order")
    first = declared.elements[0] if isinstance(declared, TupleType) and declared.elements else None
    counts = first.shape[-1:] if isinstance(first, ArrayType) else ()
    fits = bool(counts and operand.rank) and counts[0] <= operand.shape[-1]
    require(graph, fits, "a result of values and positions, in rows no longer than the operand's")
    shape = (*operand.shape[:-1], *counts)
    types = [ArrayType(operand.element, shape), ArrayType(S32, shape)]
    expect(graph, [operand.type], types)
    if types[0].size == 0:
        return [graph.zeros(each) for each in types]
    return sorting.top(operand, counts[0], largest=True)


TARGETS: dict[str, Callable[..., Results]] = {
    **dict.fromkeys(IDENTITY_TARGETS, _identity),
    "TopK": _top_k,
    "cpu_lgamma_ffi": partial(_elementwise, "lgamma"),
    "cpu_digamma_ffi": partial(_elementwise, "digamma"),
    "cpu_csr_sparse_dense_ffi": sparse.csr_product,
    "tridiagonal_solve_perturbed_ffi": sparse.perturbed_tridiagonal_solve,
    "dce_sink": _sink,
    **lapack.TARGETS,
}
