"""Attaches to each access what the alias mode allows LLVM to know about it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from llvmlite import ir

from slicewise.buffers.slices import Allocation, Slice
from slicewise.emitter.scopes import KINDS, AliasScopes, LocalScopes


class Access(NamedTuple):
    instruction: ir.Instruction
    slices: Sequence[Slice]
    neighbours: Sequence[Slice]
    owner: object  # Accesses of different owners have no scopes in common.


class Annotator:
    """`unchanging` are the allocations that nothing writes while the program runs."""

    def __init__(self, unchanging: Collection[Allocation]) -> None:
        self.unchanging = unchanging
        self.neighbours: Sequence[Slice] = ()  # Those of the op that is being emitted.
        self.accesses: list[Access] = []
        self._owner: object = None

    @contextmanager
    def apart(self, slices: Sequence[Slice]) -> Iterator[None]:
        """What is annotated inside is compared only with each other."""
        outer = self._owner, self.neighbours
        self._owner, self.neighbours = object(), slices
        yield
        self._owner, self.neighbours = outer

    def annotate(self, instruction: ir.Instruction, slices: Sequence[Slice]) -> None:
        self.accesses.append(Access(instruction, slices, self.neighbours, self._owner))

    def attach(self, module: ir.Module, mode: str) -> None:
        """This comes last, so that the modes differ in nothing else, not even a node's number."""
        if mode == "none":
            return
        exact: dict[object, AliasScopes] = defaultdict(lambda: AliasScopes(module))
        local: dict[object, LocalScopes] = defaultdict(lambda: LocalScopes(module))
        empty = module.add_metadata([])
        lists: dict[Hashable, dict[str, ir.MDValue]] = {}  # Equal claims are worked out once.
        for instruction, slices, neighbours, owner in self.accesses:
            key = owner, tuple(slices), None if mode == "exact" else id(neighbours)
            if key in lists:
                instruction.metadata.update(lists[key])
            else:
                if mode == "exact":
                    exact[owner].annotate(instruction, *slices)
                else:
                    local[owner].annotate(instruction, slices, neighbours)
                lists[key] = {k: v for k, v in instruction.metadata.items() if k in KINDS}
            is_load = instruction.opname == "load"
            if is_load and all(each.allocation in self.unchanging for each in slices):
                instruction.set_metadata("invariant.load", empty)
