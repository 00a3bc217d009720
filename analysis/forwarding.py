"""Which values are certainly other values under a new name.

Points-to sets say what a reference *may* name. This says what it *must* be: the same value on every
path, through tuples, copies, calls, branches that agree, and loop slots that never change.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from slicewise.hlo.custom_calls import is_annotation
from slicewise.hlo.ir import Computation, Instruction, Leaf
from slicewise.hlo.ops import CALLS, IDENTITIES, STRUCTURE
from slicewise.hlo.types import Path, TupleType, Type, leaves


class Source(NamedTuple):
    """A part of the result of the op that first yields it."""

    instruction: Instruction
    path: Path


_Sources = Source | list["_Sources"]  # A list has one entry for each element of a tuple.


class Forwarding:
    def __init__(self) -> None:
        self._sources: dict[Instruction, _Sources] = {}
        self._unchanged: dict[Instruction, set[Path]] = {}
        self._forwarded: dict[Computation, dict[Path, Leaf]] = {}

    def source(self, value: Instruction, path: Path = ()) -> Source:
        """Where this leaf first appears within its computation."""
        self._trace(value)
        return self._leaf(value, path)

    def forwarded(self, computation: Computation) -> dict[Path, Leaf]:
        """The leaves of the result that are always a leaf of a parameter."""
        if computation not in self._forwarded:
            found = {}
            for path, _ in leaves(computation.root.type):
                source = self.source(computation.root, path)
                if source.instruction.opcode == "parameter":
                    found[path] = (source.instruction.attrs["number"], source.path)
            self._forwarded[computation] = found
        return self._forwarded[computation]

    def unchanged(self, loop: Instruction) -> set[Path]:
        """The leaves of a loop's state that hold their first value on every trip.

        Each gets its next value from itself, or from another such leaf that starts out equal.
        """
        if loop not in self._unchanged:
            state, handed_on = loop.operands[0], self.forwarded(loop.attrs["body"])
            paths = [path for path, _ in leaves(state.type)]
            changing, takers = [], defaultdict(list)
            for path in paths:
                _, giver = handed_on.get(path, (0, None))
                if giver is not None and self.source(state, giver) == self.source(state, path):
                    takers[giver].append(path)
                else:
                    changing.append(path)
            for path in changing:
                changing += takers.pop(path, ())
            self._unchanged[loop] = set(paths).difference(changing)
        return self._unchanged[loop]

    def _trace(self, value: Instruction) -> None:
        """Work out the sources of the value, after those of the operands that it may hand on."""
        pending = [value]
        while pending:
            op = pending.pop()
            if op in self._sources:
                continue
            is_identity = op.opcode in IDENTITIES or is_annotation(op)
            if not (is_identity or op.opcode in STRUCTURE or op.opcode in _THROUGH):
                self._sources[op] = Source(op, ())
            elif untraced := [each for each in op.operands if each not in self._sources]:
                pending += [op, *untraced]
            elif is_identity:
                self._sources[op] = self._part(op.operands[0], ())
            elif op.opcode == "tuple":
                self._sources[op] = [self._part(operand, ()) for operand in op.operands]
            elif op.opcode == "get-tuple-element":
                self._sources[op] = self._part(op.operands[0], (op.attrs["index"],))
            elif op.opcode == "parameter":
                self._sources[op] = Source(op, ())
            else:
                self._sources[op] = self._through_bodies(op, op.type, ())

    def _through_bodies(self, op: Instruction, type_: Type, path: Path) -> _Sources:
        if isinstance(type_, TupleType):
            parts = enumerate(type_.elements)
            return [self._through_bodies(op, part, (*path, k)) for k, part in parts]
        return _THROUGH[op.opcode](self, op, path) or Source(op, path)

    def _through_call(self, op: Instruction, path: Path) -> Source | None:
        leaf = self.forwarded(op.called[0]).get(path)
        return None if leaf is None else self._leaf(op.operands[leaf[0]], leaf[1])

    def _through_loop(self, op: Instruction, path: Path) -> Source | None:
        return self._leaf(op.operands[0], path) if path in self.unchanged(op) else None

    def _through_branches(self, op: Instruction, path: Path) -> Source | None:
        sources = set()
        for arm, argument in zip(op.attrs["branch_computations"], op.operands[1:], strict=True):
            leaf = self.forwarded(arm).get(path)
            sources.add(None if leaf is None else self._leaf(argument, leaf[1]))
        return sources.pop() if len(sources) == 1 else None

    def _part(self, value: Instruction, path: Path) -> _Sources:
        found = self._sources[value]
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


_THROUGH: dict[str, Callable[[Forwarding, Instruction, Path], Source | None]] = {
    **dict.fromkeys(CALLS, Forwarding._through_call),
    "while": Forwarding._through_loop,
    "conditional": Forwarding._through_branches,
}
