"""Finds the ops around a large array that can all work on the same few rows of it.

An op joins if it has the rows' axis in one of its ties, so that each row of its result needs only
that row of its operands. A slice along the axis joins too, and shifts the rows that are needed.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from slicewise.hlo.effects import has_effects
from slicewise.hlo.ir import Computation, Instruction
from slicewise.hlo.ops import GENERATORS, UPDATES
from slicewise.hlo.types import ArrayType
from slicewise.passes.costs import VIEWS
from slicewise.passes.ensembles.ties import Axis, view_of

View = dict[int, int]  # The rows' axis in some operands, by position, and then in the result.


@dataclass
class Chain:
    seed: Instruction
    views: dict[Instruction, View]  # In the order of the computation.
    results: list[Instruction]  # What other ops use.
    later: set[Instruction]  # The ops that have to wait for it.

    def axis(self, op: Instruction) -> int:
        return self.views[op][len(op.operands)]

    @property
    def length(self) -> int:
        return self.results[0].shape[self.axis(self.results[0])]

    @property
    def is_innermost(self) -> bool:
        return all(size == 1 for size in self.seed.shape[self.axis(self.seed) + 1 :])

    @cached_property
    def reach(self) -> dict[Instruction, tuple[int, int]]:
        """Row `r` of the results needs the rows of an op from `r + low` to `r + high`."""
        found = dict.fromkeys(self.results, (0, 0))
        for op in reversed(self.views):
            low, high = (each + self.shift(op) for each in found[op])
            for operand in (each for each in op.operands if each in self.views):
                known = found.get(operand, (low, high))
                found[operand] = min(known[0], low), max(known[1], high)
        return found

    def shift(self, op: Instruction) -> int:
        return op.attrs["slice"][self.axis(op)][0] if op.opcode == "slice" else 0

    @property
    def halo(self) -> int:
        """The most rows that two tiles both compute."""
        return max(high - low for low, high in self.reach.values())

    @property
    def shared_bytes(self) -> int:
        """Of the largest factor that every tile reads whole."""
        dots = (op for op in self.views if op.opcode == "dot")
        shared = (x for op in dots for k, x in enumerate(op.operands) if k not in self.views[op])
        return max((each.array.bytes for each in shared), default=0)


def chain_through(
    computation: Computation, seed: Instruction, axis: int, large: int
) -> Chain | None:
    """None unless the seed stays inside it. Arrays of over `large` bytes are large."""
    ops, users = computation.instructions, computation.users()
    first = _view(seed, len(seed.operands), axis)
    if first is None:
        return None
    views, later, after_an_effect = {seed: first}, set[Instruction](), False
    position = ops.index(seed)
    for op in ops[position + 1 :]:
        ports = {k: views[x][len(x.operands)] for k, x in enumerate(op.operands) if x in views}
        waits = not later.isdisjoint(op.operands) or (after_an_effect and has_effects(op))
        view = _view(op, *next(iter(ports.items()))) if ports and not waits else None
        is_light = op.opcode != "dot" or any(op.operands[k].array.bytes > large for k in ports)
        if view is not None and is_light and ports.items() <= view.items():
            views[op] = view
        elif ports or waits:
            later.add(op)
            after_an_effect = after_an_effect or has_effects(op)
    for op in reversed(ops):
        if op in views or not users[op] or any(user not in views for user in users[op]):
            continue
        axes = {views[u].get(k) for u in users[op] for k, x in enumerate(u.operands) if x is op}
        along = axes.pop() if len(axes) == 1 else None
        is_light = op.opcode != "dot" or op.array.bytes > large
        if along is not None and is_light and (view := _view(op, len(op.operands), along)):
            views[op] = view
    views = {op: views[op] for op in ops if op in views}
    results = [op for op in views if not users[op] or any(u not in views for u in users[op])]
    chain = Chain(seed, views, results, later)
    is_even = all(op.shape[chain.axis(op)] == chain.length for op in results)
    sources = [_viewed(op, views) for op in results]
    # A view of the seed spares nothing, and one that repeats elements is better not stored at all.
    is_spared = all(
        seed not in each and each[0].array.size == min(op.array.size for op in each)
        for each in sources
    )
    return chain if is_even and is_spared else None


def _viewed(op: Instruction, views: dict[Instruction, View]) -> list[Instruction]:
    """The op, and those in the chain that it only rearranges."""
    found = [op]
    while found[-1] in views and found[-1].opcode in VIEWS:
        found.append(found[-1].operands[0])
    return found


def _view(op: Instruction, port: int, axis: int) -> View | None:
    types = [each.type for each in (*op.operands, op)]
    is_plain = all(isinstance(each, ArrayType) for each in types) and not has_effects(op)
    if not is_plain or op.opcode in UPDATES or op.opcode in GENERATORS - {"broadcast"}:
        return None
    if op.opcode == "slice" and op.attrs["slice"][axis][2] == 1:
        return {0: axis, 1: axis}
    ports = (*op.operands, op)
    length = ports[port].shape[axis]
    found = view_of(op, port, Axis(axis), length) if length > 1 else None
    if found is None or any(ports[k].shape[a.dimension] != length for k, a in found.items()):
        return None  # A reshape that merges the rows with another axis.
    return {k: each.dimension for k, each in found.items()}
