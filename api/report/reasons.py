"""Why each copy exists, why ops were not fused, what orders them, and what is specialized."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from slicewise.analysis.constraints import Constraint
from slicewise.analysis.side_effects import SideEffects
from slicewise.buffers.program import base_of, is_small, moves_of
from slicewise.hlo.ir import Instruction, Module
from slicewise.hlo.types import TokenType, leaves
from slicewise.passes.cluster import Refusal
from slicewise.passes.flat import result_arrays
from slicewise.passes.known_values import label
from slicewise.passes.specialize import ArgumentConstraints
from slicewise.passes.tuning import tuning
from slicewise.report.labels import Labels
from slicewise.report.steps import Step

_PLAINER = {
    "dominance: ": "",
    "(tuple) takes it from memory": "passes it on, as a result or to a loop or a branch",
    "merged cluster": "fused kernel",
}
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
    arguments: list[Specialization]


def _plain(reason: str, labels: Labels) -> str:
    """A pass's reason, for a reader who does not know the pass."""
    for ours, plain in _PLAINER.items():
        reason = reason.replace(ours, plain)
    return labels.sentence(reason)


def copies(numbers: Mapping[Instruction, int], steps: Sequence[Step], labels: Labels) -> list[Copy]:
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
            found.append(Copy(number, *names, size, steps[number].inside, is_small(target), reason))
    return sorted(found, key=lambda each: (each.is_small, not each.inside, -each.bytes))


def unfused(refusals: Sequence[Refusal], labels: Labels) -> list[Unfused]:
    """Producers whose result goes through memory to reach a consumer, the largest first."""
    found: dict[tuple[str, str], Unfused] = {}
    for producer, consumer, reason in refusals:
        if producer not in consumer.operands or producer.opcode == "constant":
            continue
        array = max(result_arrays(producer), key=lambda each: each.bytes)
        is_by_choice = "polic" in reason or "different devices" in reason
        if array.size <= tuning().register_elements and not is_by_choice:
            continue
        entry = Unfused(
            labels.name(producer.name), [], str(array), array.bytes, _plain(reason, labels)
        )
        consumers = found.setdefault((entry.producer, entry.reason), entry).consumers
        if labels.name(consumer.name) not in consumers:
            consumers.append(labels.name(consumer.name))
    return sorted(found.values(), key=lambda each: -each.bytes)


def orders(module: Module) -> list[Order]:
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
