"""The clustered module, read as the specification of its plan."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from slicewise.buffers.checker.contents import Bytes
from slicewise.hlo.errors import CheckError
from slicewise.hlo.ir import Computation, Instruction, Module
from slicewise.hlo.ops import STRUCTURE
from slicewise.hlo.types import RefType, TupleType
from slicewise.passes.flat import CONTROL_FLOW, inputs, outputs, passed

_VIEWS = ("reshape", "slice", "view-ref")
_NEVER_RUN = STRUCTURE | {"variable", "constant", *_VIEWS}


class Result(NamedTuple):
    """One result of an op. A loop's results also name its state while it runs."""

    op: Instruction
    position: int = 0

    def __str__(self) -> str:
        is_part = isinstance(self.op.type, TupleType) and len(self.op.type.elements) > 1
        return f"{self.op.name}{{{self.position}}}" if is_part else self.op.name


class Literal(NamedTuple):
    identity: int

    def __str__(self) -> str:
        return "a constant"


class Meaning:
    """`values` gives each array as bytes of a Result or Literal, and each reference likewise."""

    def __init__(self, module: Module) -> None:
        self.entry = module.entry
        self.values: dict[Instruction, Bytes] = {}
        self.order: dict[Instruction, int] = {}  # A loop or a branch comes before what is in it.
        self.steps: dict[Computation, list[Instruction]] = {}  # The ops that do something.
        self.users: dict[Hashable, list[Instruction]] = defaultdict(list)  # Of references.
        self.made: dict[Computation, list[Bytes]] = {}  # The arrays that its steps define.
        self._visit(module.entry, [])

    def _visit(self, computation: Computation, given: Sequence[Bytes]) -> None:
        self.values |= dict(zip(inputs(computation), given, strict=False))
        known = set(inputs(computation)[: len(given)])
        self.steps[computation], self.made[computation] = [], []
        for op in computation.instructions:
            self.order[op] = len(self.order)
            if op not in known and not isinstance(op.type, TupleType):
                self.values[op] = self._value_of(op)
            is_empty_write = op.opcode == "write-ref" and not op.operands[1].array.size
            if op.opcode not in _NEVER_RUN and not is_empty_write:
                self.steps[computation].append(op)
                self._note_users(op, passed(op) if op.opcode in CONTROL_FLOW else op.operands)
                self.made[computation] += results_of(op) if op.opcode != "new-ref" else []
            for callee in op.called if op.opcode in CONTROL_FLOW else ():
                is_loop = op.opcode == "while"
                self._visit(callee, results_of(op) if is_loop else self.each_of(passed(op)))
        self._note_users(computation.root, outputs(computation))

    def _note_users(self, user: Instruction, operands: Sequence[Instruction]) -> None:
        for operand in operands:
            if isinstance(operand.type, RefType):
                self.users[self.values[operand].owner].append(user)

    def _value_of(self, op: Instruction) -> Bytes:
        size = op.array.bytes
        if op.opcode == "get-tuple-element":
            return Bytes(Result(op.operands[0], op.attrs["index"]), 0, size)
        if op.opcode == "constant":
            return Bytes(Literal(id(op.attrs["literal"])), 0, size)
        if op.opcode in _VIEWS:
            return self.values[op.operands[0]].part(
                _first_element(op) * op.array.element.bytes, size
            )
        return Bytes(Result(op), 0, size)

    def each_of(self, ops: Sequence[Instruction]) -> list[Bytes]:
        return [self.values[op] for op in ops]


def results_of(op: Instruction) -> list[Bytes]:
    types = op.type.elements if isinstance(op.type, TupleType) else (op.type,)
    arrays = [each.array if isinstance(each, RefType) else each for each in types]
    return [Bytes(Result(op, k), 0, getattr(array, "bytes", 0)) for k, array in enumerate(arrays)]


def only_renames(op: Instruction) -> bool:
    """Whether the op makes one value equal to another, which a plan may do without any code."""
    if op.opcode == "read-ref":
        return op.shape == op.operands[0].shape
    if op.opcode == "write-ref":
        return op.operands[0].shape == op.operands[1].shape
    return op.opcode == "new-ref"


def runs_of(fusion: Instruction) -> list[tuple[Bytes, Instruction]]:
    """For a kernel that lays its operands end to end: each run of its result, and what is there."""
    (join,), runs, start = outputs(fusion.attrs["calls"]), [], 0
    if join.opcode != "concatenate" or set(join.shape[: join.attrs["dimensions"][0]]) - {1}:
        raise CheckError(f"{fusion.name}: has no launch, but its result is not made of runs")
    for part in join.operands:
        given = part.operands[0] if part.opcode == "reshape" else part
        if given.opcode != "parameter":
            raise CheckError(f"{fusion.name}: has no launch, but has to compute {part.name}")
        run = Bytes(Result(fusion), start, part.array.bytes)
        runs.append((run, fusion.operands[given.attrs["number"]]))
        start = run.end
    return runs


def _first_element(view: Instruction) -> int:
    if view.opcode != "slice":
        return view.attrs.get("offset", 0)
    first = last = 0
    axes = zip(view.attrs["slice"], view.shape, view.operands[0].array.strides, strict=True)
    for (start, _, step), count, stride in axes:
        first += start * stride
        last += (start + (count - 1) * step) * stride
    if view.array.size and last - first + 1 != view.array.size:
        raise CheckError(f"{view.name}: is a view, but its elements are not adjacent")
    return first
