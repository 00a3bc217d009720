"""Turns a batch of independent loops inside out, so that a tile of members runs from start to end.

ties          Along which axes does one op keep positions apart?
independence  Does a whole loop?
stopping      May a tile end a loop when its own members have finished?
write_backs   Does a scatter change nothing?
batches       The ensemble around a loop over whole batches, as from `vmap`,
maps          and that of a loop whose trips are independent, as from `lax.map`.
sizes         Do tiles pay, and how large are they?
ensemble      The loop over the tiles,
tile          the loops and branches of one tile,
lanes         and its other ops, with one member in each lane.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from slicewise.hlo.ir import Computation, Instruction, Module
from slicewise.passes.ensembles.batches import batches_around
from slicewise.passes.ensembles.ensemble import Ensemble, replace_by_tiles
from slicewise.passes.ensembles.independence import Obstacle, inside
from slicewise.passes.ensembles.maps import map_of
from slicewise.passes.ensembles.sizes import Choice, choices
from slicewise.passes.ensembles.work import work_of
from slicewise.passes.flat import CONTROL_FLOW
from slicewise.passes.names import Names
from slicewise.passes.simplify import simplify
from slicewise.passes.target import Target

__all__ = ["Verdict", "tile_ensembles"]


class Verdict(NamedTuple):
    """What became of one loop."""

    loop: Instruction
    obstacle: Instruction | None  # None if the loop runs in tiles.
    reason: str  # What the obstacle does, or how the tiles run.


def tile_ensembles(
    module: Module, names: Names, target: Target, has_policies: bool = False
) -> tuple[Module, list[Verdict]]:
    if has_policies:
        loops = (op for op in module.instructions() if op.opcode == "while")
        return module, [
            Verdict(op, op, "stays as written, for the policies to see") for op in loops
        ]
    outer = _Tiler(names, target)
    outer.visit(module.entry)
    if not outer.replaced:
        return module, list(outer.verdicts.values())
    module = simplify(module, names)
    # A tile of one member may itself be a batch, as with nested `vmap`s.
    inner = _Tiler(names, target, is_inner=True)
    for loop in [op for op in module.instructions() if op.attrs.get("lanes") == 1]:
        inner.in_a_task = "tasks" in loop.attrs
        inner.visit(loop.attrs["body"])
    if inner.replaced:
        module = simplify(module, names)
    tiled_inside = [each for each in inner.verdicts.values() if each.obstacle is None]
    return module, [*outer.verdicts.values(), *tiled_inside]


@dataclass
class _Tiler:
    names: Names
    target: Target
    is_inner: bool = False
    in_a_task: bool = False
    verdicts: dict[Instruction, Verdict] = field(default_factory=dict)
    replaced: set[Instruction] = field(default_factory=set)

    def visit(self, computation: Computation) -> None:
        old = [op for op in computation.instructions if op.opcode in CONTROL_FLOW]
        # The loop with the most work chooses the axis, and takes its neighbours along.
        for op in sorted(old, key=work_of)[::-1]:
            if op.opcode == "while" and op not in self.replaced:
                self._try(op, computation)
        for op in old:
            for callee in op.called if op not in self.replaced else ():
                self.visit(callee)

    def _try(self, loop: Instruction, computation: Computation) -> None:
        obstacles: list[Obstacle] = []  # The most telling comes first.
        for ensemble in self._ensembles(loop, computation, obstacles):
            try:
                return self._tile(ensemble, computation)
            except Obstacle as obstacle:
                obstacles.insert(0, obstacle)
        self.verdicts[loop] = Verdict(loop, obstacles[0].op, str(obstacles[0]))
        for each in obstacles:
            each.__traceback__ = None  # Its frames hold this list, and so a cycle holds them.

    def _ensembles(
        self, loop: Instruction, computation: Computation, obstacles: list[Obstacle]
    ) -> Iterator[Ensemble]:
        last = []
        try:
            yield map_of(loop, computation)
        except Obstacle as obstacle:
            last.append(obstacle)
        try:
            yield from batches_around(loop, computation, self.target, obstacles)
        except Obstacle as obstacle:
            obstacles.append(obstacle)
        obstacles += last

    def _tile(self, ensemble: Ensemble, computation: Computation) -> None:
        failure = Obstacle(ensemble.loop, "is already inside a tile")
        for size, is_parallel in choices(ensemble, self.target):
            choice = Choice(size, is_parallel and not self.in_a_task)
            if size > 1 or not self.is_inner:
                try:
                    replace_by_tiles(computation, ensemble, self.names, *choice)
                except Obstacle as obstacle:
                    failure = obstacle
                else:
                    return self._note(ensemble, choice)
        raise failure

    def _note(self, ensemble: Ensemble, choice: Choice) -> None:
        self.replaced.update(ensemble.replaced)
        how = f"in tiles of {choice.size}, one to a lane" if choice.size > 1 else "one at a time"
        reason = f"its {ensemble.meaning.members:,} members run {how}"
        reason += ", and threads share them" * choice.is_parallel
        for op in ensemble.replaced:
            for loop in (each for each in inside(op) if each.opcode == "while"):
                self.verdicts[loop] = Verdict(loop, None, reason)
