"""Turns each cluster into one `fusion` op with a computation of its own."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any, NamedTuple

from slicewise.analysis.constraints import Cluster
from slicewise.hlo.errors import ArgumentError
from slicewise.hlo.ir import Computation, Instruction
from slicewise.hlo.types import TupleType
from slicewise.passes.collector import collector_paused

Replacement = dict[Instruction, Instruction]
Callees = Mapping[Computation, Computation]


class Outlined(NamedTuple):
    computation: Computation
    replacement: Replacement  # The new instruction for each old value that is still visible.


def _custom(cluster: Cluster) -> str:
    return "kCustom"


@collector_paused()
def outline_clusters(
    computation: Computation,
    clusters: Iterable[Cluster],
    kind: Callable[[Cluster], str] = _custom,
    *,
    callees: Callees | None = None,
    repeated: Container[Instruction] = (),
) -> Outlined:
    """A copy of the computation with these clusters outlined: all that were found, or some.

    A cluster's computation has a parameter for each of its inputs, and returns a tuple of the
    values that are used outside it. `callees` replaces computations that the ops call.
    The `repeated` ops, which only clusters and they themselves use, move into each user.
    """
    cluster_of = {op: cluster for cluster in clusters for op in cluster.members}
    visible = {computation.root}
    for op in computation.instructions:
        own = cluster_of.get(op)
        for operand in op.operands:
            if cluster_of.get(operand) is not own:
                visible.add(operand)

    instructions: list[Instruction] = []
    replacement: Replacement = {}
    # An op of a cluster that was left out may stand above a value that has moved down.
    waiting: dict[Instruction, list[Instruction]] = {}
    staying = (op for op in computation.instructions if op not in repeated)
    ready = deque(op for op in staying if _stands_at(op, cluster_of.get(op)))
    while ready:
        op = ready.popleft()
        cluster = cluster_of.get(op)
        used = op.operands if cluster is None else cluster.inputs
        inputs = [value for value in used if value not in repeated]
        if missing := [value for value in inputs if value not in replacement]:
            waiting.setdefault(missing[-1], []).append(op)
            continue
        if cluster is None:
            defined = {op: _copy(op, replacement, callees)}
        else:
            members = cluster.operations
            results = [member for member in members if member in visible]
            copied = _with_operands([value for value in used if value in repeated])
            body = _body([*copied, *members], inputs, results, callees)
            attrs: dict[str, Any] = {"calls": body, "kind": kind(cluster)}
            if cluster.device is not None:
                attrs["device"] = cluster.device
            operands = tuple([replacement[value] for value in inputs])
            fusion = Instruction(
                f"{op.name}.fusion", "fusion", body.root.type, operands, attrs, dict(op.metadata)
            )
            instructions.append(fusion)
            defined = {each: _element(fusion, index, each) for index, each in enumerate(results)}
        instructions += defined.values()
        replacement.update(defined)
        if waiting:
            for value in defined:
                ready.extendleft(reversed(waiting.pop(value, [])))
    if waiting:
        raise ArgumentError(f"the clusters form a cycle through {next(iter(waiting)).name}")
    root = replacement[computation.root]
    return Outlined(Computation(computation.name, instructions, root), replacement)


def _stands_at(op: Instruction, cluster: Cluster | None) -> bool:
    return cluster is None or cluster.last is op


def _with_operands(ops: Iterable[Instruction]) -> dict[Instruction, None]:
    """The ops and all that they use, each after its operands."""
    return {each: None for op in ops for each in (*_with_operands(op.operands), op)}


def _body(
    members: list[Instruction],
    inputs: Iterable[Instruction],
    results: list[Instruction],
    callees: Callees | None,
) -> Computation:
    inside = {
        value: Instruction(value.name, "parameter", value.type, (), {"number": number, "tag": None})
        for number, value in enumerate(inputs)
    }
    for member in members:
        inside[member] = _copy(member, inside, callees)
    type_ = TupleType(tuple([result.type for result in results]))
    root = Instruction("results", "tuple", type_, tuple([inside[result] for result in results]))
    return Computation(f"{members[-1].name}.cluster", [*inside.values(), root], root)


def _element(fusion: Instruction, index: int, old: Instruction) -> Instruction:
    attrs = {"index": index}
    return Instruction(
        old.name, "get-tuple-element", old.type, (fusion,), attrs, dict(old.metadata)
    )


def _copy(op: Instruction, replacement: Replacement, callees: Callees | None) -> Instruction:
    attrs = dict(op.attrs)
    if callees:
        for key, value in attrs.items():
            if isinstance(value, Computation):
                attrs[key] = callees.get(value, value)
            elif key == "branch_computations":
                attrs[key] = tuple(callees.get(branch, branch) for branch in value)
    operands = tuple([replacement[operand] for operand in op.operands])
    return Instruction(op.name, op.opcode, op.type, operands, attrs, dict(op.metadata))
