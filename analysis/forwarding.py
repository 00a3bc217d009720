"""Which values are certainly other values under a new name.

Points-to sets say what a reference *may* name. This says what it *must* be: the same value on every
path, through tuples, copies, calls, branches that agree, and loop slots that never change.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from slicewise.hlo.custom_calls import is_annotation
from slicewise.hlo.ir import Computation, Instruction, Leaf
from slicewise.hlo.types import Path, TupleType, Type, leaves


class Source(NamedTuple):
    """A part of the result of the op that first yields it."""

    instruction: Instruction
    path: Path


_Sources = Source | list["_Sources"]  # A list has one entry for each element of a tuple.


class Forwarding:
    def __init__(self) -> None:
        self._sources: dict[Instruction, _Sources] = {}
        self._traced: set[Computation] = set()
        self._forwarded: dict[Computation, dict[Path, Leaf]] = {}

    def source(self, computation: Computation, value: Instruction, path: Path = ()) -> Source:
        """Where this leaf first appears within its computation."""
        self._trace(computation)
        return self._leaf(value, path)

    def forwarded(self, computation: Computation) -> dict[Path, Leaf]:
        """The leaves of the result that are always a leaf of a parameter."""
        if computation not in self._forwarded:
            self._trace(computation)
            found = {}
            for path, _ in leaves(computation.root.type):
                source = self._leaf(computation.root, path)
                if source.instruction.opcode == "parameter":
                    found[path] = (source.instruction.attrs["number"], source.path)
            self._forwarded[computation] = found
        return self._forwarded[computation]

    def _trace(self, computation: Computation) -> None:
        if computation in self._traced:
            return
        self._traced.add(computation)
        for op in computation.instructions:
            if op.opcode in ("copy", "opt-barrier", "add-dependency") or is_annotation(op):
                self._sources[op] = self._part(op.operands[0], ())
            elif op.opcode == "tuple":
                self._sources[op] = [self._part(operand, ()) for operand in op.operands]
            elif op.opcode == "get-tuple-element":
                self._sources[op] = self._part(op.operands[0], (op.attrs["index"],))
            elif op.opcode in _CONTROL_FLOW:
                self._sources[op] = self._through_bodies(op, op.type, ())

    def _through_bodies(self, op: Instruction, type_: Type, path: Path) -> _Sources:
        if isinstance(type_, TupleType):
            parts = enumerate(type_.elements)
            return [self._through_bodies(op, part, (*path, k)) for k, part in parts]
        return _CONTROL_FLOW[op.opcode](self, op, path) or Source(op, path)

    def _through_call(self, op: Instruction, path: Path) -> Source | None:
        leaf = self.forwarded(op.called[0]).get(path)
        return None if leaf is None else self._leaf(op.operands[leaf[0]], leaf[1])

    def _through_loop(self, op: Instruction, path: Path) -> Source | None:
        unchanged = self.forwarded(op.attrs["body"]).get(path) == (0, path)
        return self._leaf(op.operands[0], path) if unchanged else None

    def _through_branches(self, op: Instruction, path: Path) -> Source | None:
        sources = set()
        for arm, argument in zip(op.attrs["branch_computations"], op.operands[1:], strict=True):
            leaf = self.forwarded(arm).get(path)
            sources.add(None if leaf is None else self._leaf(argument, leaf[1]))
        return sources.pop() if len(sources) == 1 else None

    def _part(self, value: Instruction, path: Path) -> _Sources:
        found = self._sources.get(value, Source(value, ()))
        for index in path:
            if isinstance(found, list):
                found = found[index]
            else:
                found = Source(found.instruction, (*found.path, index))
        return found

    def _leaf(self, value: Instruction, path: Path) -> Source:
        found = self._part(value, path)
        assert isinstance(found, Source)
        return found


_CONTROL_FLOW: dict[str, Callable[[Forwarding, Instruction, Path], Source | None]] = {
    "call": Forwarding._through_call,
    "fusion": Forwarding._through_call,
    "while": Forwarding._through_loop,
    "conditional": Forwarding._through_branches,
}
