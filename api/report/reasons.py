"""Why each copy exists, why ops were not fused, what orders them, and what is specialized."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from slicewise.analysis.constraints import Constraint
from slicewise.analysis.side_effects import SideEffects
from slicewise.buffers.program import base_of, is_small, moves_of
from slicewise.hlo.ir import Instruction, Module
from slicewise.hlo.types import TokenType, leaves
from slicewise.passes.ensembles import Verdict
from slicewise.passes.flat import result_arrays
from slicewise.passes.fusion import Fused
from slicewise.passes.known_values import label
from slicewise.passes.specialize import ArgumentConstraints
from slicewise.passes.tuning import tuning
from slicewise.pipeline import Lowered
from slicewise.report.labels import Labels
from slicewise.report.places import Place, find_places
from slicewise.report.steps import Step

_PLAINER = {
    "(tuple) takes it from memory": "passes it on, as a result or to a loop or a branch",
    "cannot compute its value in the reference": (
        "has to copy its value, which could not be computed straight into the reference"
    ),
}
# What to change, by a part of the reason for a copy.
_REMEDIES = {
    "in the reference": "Move the write below every other use of {source}.",
    "the reference may change": "Finish using the value that was read before writing {source}.",
    "still needed": "Finish using the old contents of {source} before they are updated.",
    "the next state": (
        "Finish using the old value of that part of the loop's state before computing its new one."
    ),
    "an arm of": "Let the branch return only the part that changes, and update the array after it.",
}
_A_KIND = {"straight-line": "straight-line code"}
_BLOCKED = re.compile(r"dominance: (\S+) ")
_NAME = re.compile(r"[\w.#\-]+")
_OWNERSHIP = {
    "argument": "is an argument, which only donation lets the program overwrite",
    "constant": "is a constant",
}


@dataclass
class Copy:
    step: int
    source: str
    target: str
    bytes: int
    inside: list[str]
    is_small: bool  # It goes through registers, and often costs nothing.
    reason: str
    remedy: str


@dataclass
class Unfused:
    producer: str
    consumers: list[str]
    type: str
    bytes: int
    reason: str


@dataclass
class Order:
    earlier: str
    later: str
    reason: str


@dataclass
class Tiling:
    loop: str
    source: str
    is_tiled: bool
    reason: str


@dataclass
class Specialization:
    argument: str
    type: str
    on: str
    reason: str


@dataclass
class Reasons:
    copies: list[Copy]
    unfused: list[Unfused]
    orders: list[Order]
    loops: list[Tiling]
    arguments: list[Specialization]
    places: dict[str, Place]  # Of the names in the others.


def find_reasons(
    module: Module,
    lowered: Lowered,
    steps: Sequence[Step],
    numbers: Mapping[Instruction, int],
    labels: Labels,
    arguments: list[Specialization],
) -> Reasons:
    places = find_places(module, steps, numbers, labels)
    copies, unfused = (
        _copies(numbers, steps, labels),
        _unfused(lowered.fused, steps, places, labels),
    )
    orders, loops = _orders(module), [_tiling(each, labels) for each in lowered.verdicts]
    texts = (
        str(text) for each in (*copies, *unfused, *orders, *loops) for text in vars(each).values()
    )
    named = {name: places[name] for text in texts for name in _NAME.findall(text) if name in places}
    return Reasons(copies, unfused, orders, loops, arguments, named)


def _plain(reason: str, labels: Labels) -> str:
    """A pass's reason, for a reader who does not know the pass."""
    for ours, plain in _PLAINER.items():
        reason = reason.replace(ours, plain)
    return labels.sentence(reason)


def _copies(
    numbers: Mapping[Instruction, int], steps: Sequence[Step], labels: Labels
) -> list[Copy]:
    """The largest first, and those in loops before all others."""
    found = []
    for op, number in numbers.items():
        for target, source in moves_of(op) if op.opcode == "copy-ref" else ():
            reason, cell = _plain(op.attrs["reason"], labels), base_of(source)
            role = labels.plan.program.roles.get(cell)
            kind = "constant" if cell.attrs.get("literal") is not None else role and role.kind
            if kind in _OWNERSHIP:
                general = " a value that is still needed, or is not ours to change"
                reason = reason.replace(general, " it in place")
                reason += f", and {labels.value(cell)} {_OWNERSHIP[kind]}"
            names, size = (labels.value(source), labels.value(target)), target.array.bytes
            remedies = (text for key, text in _REMEDIES.items() if key in op.attrs["reason"])
            remedy = "" if kind in _OWNERSHIP else next(remedies, "").format(source=names[0])
            inside = steps[number].inside
            found.append(Copy(number, *names, size, inside, is_small(target), reason, remedy))
    return sorted(found, key=lambda each: (each.is_small, not each.inside, -each.bytes))


def _unfused(
    fused: Fused, steps: Sequence[Step], places: Mapping[str, Place], labels: Labels
) -> list[Unfused]:
    """Producers whose result goes through memory to reach a consumer, the largest first."""
    found: dict[tuple[str, str], Unfused] = {}
    holders = _holders(fused.module)
    latest = {(each.first.name, each.second.name): each for each in fused.refusals}
    for producer, consumer, reason in latest.values():
        if producer not in consumer.operands or producer.opcode == "constant":
            continue
        array = max(result_arrays(producer), key=lambda each: each.bytes)
        is_by_choice = "polic" in reason or "different devices" in reason
        names = labels.name(producer.name), labels.name(consumer.name)
        are_one_op = (
            len({name.partition("#")[0] for name in names}) == 1
        )  # The user cannot help it.
        if not is_by_choice and (array.size <= tuning().register_elements or are_one_op):
            continue
        numbers = [places[name].step if name in places else None for name in names]
        kinds = [steps[number].kind for number in numbers if number is not None]
        if blocked := _BLOCKED.match(reason):
            needed = _needed(holders.get(blocked[1]), holders.get(producer.name)) or producer.name
            reason = f"{blocked[1]} has to run between them, and it needs {needed}"
        elif "different kinds of kernel" in reason and len(set(kinds)) == 2:
            made, used = (_A_KIND.get(kind, f"a {kind}") for kind in kinds)
            reason = f"it is made by {made} and used by {used}, and these cannot be one kernel"
        entry = Unfused(names[0], [], str(array), array.bytes, _plain(reason, labels))
        found.setdefault((entry.producer, entry.reason), entry).consumers.append(names[1])
    return sorted(found.values(), key=lambda each: -each.bytes)


def _holders(module: Module) -> dict[str, Instruction]:
    """By name, the fusion that holds an op, or the op itself if it is in none."""
    found = {op.name: op for op in module.instructions()}
    for fusion in (op for op in module.instructions() if op.opcode == "fusion"):
        inside = fusion.attrs["calls"].instructions
        found |= {op.name: fusion for op in inside if op.opcode != "parameter"}
    return found


def _needed(user: Instruction | None, kernel: Instruction | None) -> str | None:
    """The name of a result of the kernel that the user takes."""
    operands = user.operands if user else ()
    return next((each.name for each in operands if each.operands[:1] == (kernel,)), None)


def _tiling(verdict: Verdict, labels: Labels) -> Tiling:
    loop, obstacle, reason = verdict
    if obstacle is loop:
        reason = f"it {reason}"
    elif obstacle is not None:
        source = labels.source(labels.sources.stack(obstacle))
        reason = (
            f"{labels.name(obstacle.name)} ({obstacle.opcode}{source and f' at {source}'}) {reason}"
        )
    # The name has lost its number, as the loop itself may be gone.
    name, source = (
        labels.name(loop.name).partition("#")[0],
        labels.source(labels.sources.stack(loop)),
    )
    return Tiling(name, source, obstacle is None, reason)


def _orders(module: Module) -> list[Order]:
    effects = SideEffects(module)
    return [
        Order(earlier.name, op.name, effects.reason(earlier, op))
        for op in module.instructions()
        for earlier in effects.predecessors(op)
    ]


def specializations(
    written: Module, constraints: ArgumentConstraints, static: Module
) -> list[Specialization]:
    """`static` is the variant of the module as `written` that the report is about."""
    found = []
    for parameter, fixed in zip(written.entry.parameters, static.entry.parameters, strict=True):
        for (path, declared), (_, type_) in zip(
            leaves(parameter.type), leaves(fixed.type), strict=True
        ):
            if isinstance(declared, TokenType):
                continue
            constraint = constraints.get((parameter.attrs["number"], path))
            if constraint is not None:
                on, why = str(constraint), f"each new {constraint} compiles another variant"
            elif declared == type_:
                on, why = "type", "the program fixes its type, and one compilation serves any value"
            else:
                on, why = "nothing", "the program does not depend on its shape"
            is_known = constraint in (Constraint.SHAPE, Constraint.VALUE)
            shown = f"{declared}, here {type_}" if is_known and declared != type_ else str(declared)
            found.append(Specialization(label(parameter, path), shown, on, why))
    return found
