"""Where a name leads: the step that runs the op, and the op's source line."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from slicewise.hlo.ir import Instruction, Module
from slicewise.report.labels import Labels
from slicewise.report.steps import Step


@dataclass
class Place:
    step: int | None  # None for what needs no code, such as an argument.
    source: str


def find_places(
    module: Module, steps: Sequence[Step], numbers: Mapping[Instruction, int], labels: Labels
) -> dict[str, Place]:
    """By the names that the report uses, for the ops of kernels and for all of the user's."""
    places: dict[str, Place] = {}

    def add(op: Instruction, step: int | None) -> None:
        place = Place(step, labels.source(labels.sources.stack(op)))
        places.setdefault(labels.name(op.name), place)

    for launch, number in numbers.items():
        for op in launch.attrs["calls"].instructions if launch.opcode == "launch" else ():
            if op.opcode not in ("parameter", "tuple"):
                add(op, number)
    # A copy's reason starts with the op that needs it, and a loop leads to its first step.
    near = {loop: step.number for step in reversed(steps) for loop in step.inside}
    for copy, number in numbers.items():
        if copy.opcode == "copy-ref":
            near.setdefault(labels.name(copy.attrs["reason"].partition(" ")[0]), number)

    def step_of(op: Instruction) -> int | None:
        names = [op.name, *sorted(labels.plan.program.names.descendants(op.name))]
        found = (places[x].step if x in places else near.get(x) for x in map(labels.name, names))
        return next((each for each in found if each is not None), None)

    for computation in module.computations:
        users = computation.users()
        for op in computation.instructions:
            # An op that became no code leads to the kernel that does its work.
            inside = [each for callee in op.called for each in callee.instructions]
            related = [op, *inside, *users[op], *reversed(op.operands)]
            found = (step for step in map(step_of, related) if step is not None)
            add(op, None if op.opcode == "parameter" else next(found, None))
    return places
