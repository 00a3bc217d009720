"""Runs a plan symbolically, and confirms that each read sees the value that the module says.

Memory is byte ranges, each with the set of values that it certainly holds. A launch needs its
inputs there, and replaces what its outputs cover. Where paths meet, only what holds on all of them
is kept, and a loop runs until that no longer changes. Pointers are never approximated: paths on
which they differ stay apart.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import combinations, product
from typing import TYPE_CHECKING

from slicewise.buffers.checker.contents import Bytes
from slicewise.buffers.checker.counts import check_trip_count
from slicewise.buffers.checker.effects import Effects
from slicewise.buffers.checker.layout import Layout, MemoryBlock, spelled
from slicewise.buffers.checker.meaning import Meaning, Result, results_of
from slicewise.buffers.checker.overlap import hazard, updated_inputs
from slicewise.buffers.checker.state import Pointer, State, join, merged
from slicewise.hlo.effects import effects_of, signature_of
from slicewise.hlo.errors import CheckError
from slicewise.hlo.ir import Computation, Instruction
from slicewise.hlo.ops import CONTROL_FLOW
from slicewise.hlo.signatures import UNLABELLED, WILDCARD
from slicewise.hlo.types import RefType
from slicewise.passes.flat import outputs, passed
from slicewise.passes.tuning import tuning

if TYPE_CHECKING:
    from slicewise.buffers.program import BufferProgram

_OUTSIDE = "the outside world"
States = list[State]


@dataclass
class Trace:
    """What all runs of one plan have found."""

    used: dict[str, set[Pointer]] = field(default_factory=lambda: defaultdict(set))  # By op name.
    # Where each operand of an op may be. For a loop, where each slot starts.
    operands: dict[tuple[Instruction, int], set[Bytes]] = field(
        default_factory=lambda: defaultdict(set)
    )
    in_place: set[tuple[Computation, int, int, int]] = field(default_factory=set)
    host_blocks: dict[Result, MemoryBlock] = field(default_factory=dict)
    host_choices: int = 1  # The most cells that one host op could have returned.


class Machine:
    """`stagger` says how the caller's references overlap; `choice` what host ops return."""

    def __init__(
        self,
        program: BufferProgram,
        meaning: Meaning,
        layout: Layout,
        trace: Trace,
        stagger: int | None,
        choice: int,
    ) -> None:
        self.program, self.meaning, self.layout, self.trace = program, meaning, layout, trace
        self.effects = Effects(meaning, layout.overlaid(stagger), program.assembled)
        self.choice = choice
        self._last_uses = cache(_last_uses)

    def run(self) -> None:
        state, really, entry = State(), self.effects.really, self.meaning.entry
        for block, literal in self.layout.literals.items():
            state.contents.write(Bytes(block, 0, literal.size), literal)
        homes = {}
        for parameter, role in self.program.roles.items():
            place = self.layout.places[parameter]
            if role.origin is not None:
                value = really(self.meaning.values[role.origin])
                state.contents.write(really(place), value)
                if isinstance(role.origin.type, RefType):
                    state.exposed[value] = homes[value] = place
        results = {r.result: self.layout.places[p] for p, r in self.program.roles.items()}
        self.effects.enter(state, entry)
        for end in self._run(self.program.module.entry, [state], entry):
            self.effects.finish(end, entry)
            for position, result in enumerate(outputs(entry)):
                self._expect(end, result, results[position], self.meaning.values[result], "ends in")
            for cell, place in homes.items():
                self._expect(end, entry.root, place, cell, "leaves")

    def _run(self, planned: Computation, states: States, meant: Computation | None) -> States:
        last_uses = self._last_uses(planned)
        for position, op in enumerate(planned.instructions):
            origin = self.program.origins.get(op)
            if op.opcode in CONTROL_FLOW:
                rule = self._loop if op.opcode == "while" else self._conditional
                states = [after for state in states for after in rule(state, op, meant)]
                is_last = origin is not None and origin.opcode != op.opcode
                for state in states:
                    if meant and not is_last:
                        self.effects.drop_unused_cells(state, meant)
                    for owner in list(state.pointers):
                        if last_uses.get(owner, position + 1) <= position:
                            del state.pointers[owner]
                states = merged(states)
            elif op.opcode == "tuple" and origin is not None:
                for state in states:
                    self._end_trip(state, origin)
                    self.effects.enter(state, origin.attrs["condition"])
            elif step := _STEPS.get(op.opcode):
                for state in states:
                    step(self, state, op)
        return states

    def _call(
        self,
        state: State,
        planned: Computation,
        given: Sequence[Pointer],
        meant: Computation | None,
    ) -> list[tuple[State, tuple[Pointer, ...]]]:
        """The states at the end of a nested computation, with the references that it returns."""
        state.pointers[planned.instructions[0]] = tuple(given)
        if meant:
            self.effects.enter(state, meant)
        ends = []
        for end in self._run(planned, [state], meant):
            root = planned.root
            ends.append((end, self._pointers(end, root.operands if root.opcode == "tuple" else ())))
            for op in planned.instructions:
                end.pointers.pop(op, None)
        return ends

    def _loop(self, state: State, op: Instruction, around: Computation | None) -> States:
        loop = self._begin(state, op, around)
        self.effects.hand_on(state, passed(loop), results_of(loop), loop)
        if "trip_count" in loop.attrs:
            check_trip_count(loop)
        # A plan may count on the number of trips. Any period is sound, so its own is taken.
        period = int(op.metadata.get("period", 1)) if "trip_count" in loop.attrs else 1
        last_phase = loop.attrs.get("trip_count", 0) % period
        is_doubled = any(self.program.origins.get(x) is loop for x in op.attrs["body"].instructions)
        state.pointers[op] = self._pointers(state, passed(op))
        self._note(op, state.pointers[op])
        heads: dict[Hashable, State] = {(0, state.key()): state}
        pending: dict[Hashable, int] = dict.fromkeys(heads, 0)
        exits = []
        while pending:
            key, phase = pending.popitem()
            head, test = heads[key].copy(), op.attrs["condition"]
            for tested, _ in self._call(head, test, head.pointers[op], loop.attrs["condition"]):
                self._end_test(tested, test.root, loop)
                if phase == last_phase:
                    exits.append(tested.copy())
                trip = self._call(tested, op.attrs["body"], tested.pointers[op], loop.attrs["body"])
                for after, returned in trip:
                    if not is_doubled:
                        self._end_trip(after, loop)
                    after.pointers[op], following = returned, (phase + 1) % period
                    if join(heads, key := (following, after.key()), after):
                        pending[key] = following
        return exits

    def _end_test(self, state: State, verdict: Instruction, loop: Instruction) -> None:
        condition = loop.attrs["condition"]
        self.effects.finish(state, condition)
        self._expect_scalar(state, verdict, condition.root)
        self.effects.leave(state, condition, loop, ())

    def _end_trip(self, state: State, loop: Instruction) -> None:
        self.effects.finish(state, loop.attrs["body"])
        self.effects.leave(state, loop.attrs["body"], loop, results_of(loop))

    def _conditional(self, state: State, op: Instruction, around: Computation | None) -> States:
        origin = self.program.origins[op]
        if origin.opcode == "while":  # The second trip of a doubled body, or none.
            self._end_test(state, op.operands[0], origin)
            arms = [origin.attrs["body"], None]
        else:
            self._begin(state, op, around)
            self._expect_scalar(state, op.operands[0], origin.operands[0])
            arms = list(origin.called)
        found, given = [], self._pointers(state, passed(op))
        for planned, meant in zip(op.called, arms, strict=True):
            for after, returned in self._call(state.copy(), planned, given, meant):
                if meant:
                    self.effects.finish(after, meant)
                    self.effects.leave(after, meant, origin, results_of(origin))
                after.pointers[op] = returned
                found.append(after)
        return found

    def _begin(self, state: State, op: Instruction, around: Computation | None) -> Instruction:
        origin = self.program.origins[op]
        if around:
            self.effects.catch_up(state, around)
        self.effects.start(state, origin, op)
        for value in passed(origin):
            if not isinstance(value.type, RefType):
                self.effects.value(state, value)
        return origin

    def _pointers(self, state: State, references: Sequence[Instruction]) -> tuple[Pointer, ...]:
        found = []
        for reference in references:
            base, offset = reference, 0
            while base.opcode == "view-ref":
                offset += base.attrs["offset"] * base.array.element.bytes
                base = base.operands[0]
            if base.opcode != "get-tuple-element":
                whole = Pointer(self.layout.places.get(base, Bytes(_NOWHERE, 0, 0)))
            elif base.operands[0] in state.pointers:
                whole = state.pointers[base.operands[0]][base.attrs["index"]]
            else:
                raise CheckError(f"{reference.name}: is used before {base.operands[0].name} runs")
            found.append(
                Pointer(whole.place.part(offset, reference.array.bytes), whole.is_from_host)
            )
        return tuple(found)

    def _note(self, op: Instruction, pointers: Sequence[Pointer]) -> None:
        for position, pointer in enumerate(pointers):
            self.trace.operands[op, position].add(pointer.place)

    def _places(self, state: State, op: Instruction) -> list[Bytes]:
        pointers = self._pointers(state, op.operands)
        self.trace.used[op.name].update(pointers)
        self._note(op, pointers)
        for reference, (place, _) in zip(op.operands, pointers, strict=True):
            assert isinstance(place.owner, MemoryBlock)
            if place.size and not 0 <= place.start <= place.end <= place.owner.size:
                raise CheckError(f"{op.name}: {spelled(place)} is not within its allocation")
            if place.size and place.start % reference.array.element.real.bytes:
                raise CheckError(f"{op.name}: {spelled(place)} is not aligned to its elements")
        return [pointer.place for pointer in pointers]

    def _expect(
        self, state: State, op: Instruction, place: Bytes, value: Bytes, verb: str = "reads"
    ) -> None:
        real = self.effects.really(place)
        if not state.contents.holds(real, value):
            held = ", ".join(map(str, state.contents.values_in(real))) or "nothing certain"
            raise CheckError(
                f"{op.name}: {verb} {spelled(place)}, which should hold {value.owner},"
                f" but on some path holds {held}"
            )

    def _expect_scalar(self, state: State, read: Instruction, meant: Instruction) -> None:
        register, value = Bytes(read.name, 0, read.array.bytes), self.effects.value(state, meant)
        self._expect(state, read, register, value, "branches on")

    def _writable(self, op: Instruction, places: Sequence[Bytes]) -> list[Bytes]:
        for place in places:
            if place.size and isinstance(place.owner, MemoryBlock) and place.owner.is_read_only:
                raise CheckError(f"{op.name}: writes {spelled(place)}, which is read-only")
        real = [self.effects.really(place) for place in places]
        for first, second in _meeting(real):
            raise CheckError(f"{op.name}: writes both {spelled(first)} and {spelled(second)}")
        return real

    def read(self, state: State, op: Instruction) -> None:
        (place,) = self._places(state, op)
        state.contents.move([(Bytes(op.name, 0, place.size), self.effects.really(place))])

    def copy(self, state: State, op: Instruction) -> None:
        places, count = self._places(state, op), len(op.operands) // 2
        targets = self._writable(op, places[:count])
        sources = [self.effects.really(place) for place in places[count:]]
        # Large arrays move a piece at a time, which is right only where pieces line up.
        is_piecewise = op.operands[0].array.size > tuning().register_elements
        for target, source in product(targets, sources) if is_piecewise else ():
            if target.size != source.size or (target != source and target.meets(source)):
                raise CheckError(
                    f"{op.name}: writes {spelled(target)} as it reads {spelled(source)}"
                )
        state.contents.move(zip(targets, sources, strict=True))

    def launch(self, state: State, op: Instruction) -> None:
        origin, effects = self.program.origins[op], self.effects
        effects.start(state, origin, op)
        places, count, declared = self._places(state, op), len(origin.operands), effects_of(origin)
        needed = []
        for position, operand in enumerate(origin.operands):
            if isinstance(operand.type, RefType):
                needed.append(effects.known_cell(state, operand, origin))
                effects.touch(state, origin, needed[-1].owner, position in declared.writes)
            else:
                needed.append(effects.value(state, operand))
        for place, value in zip(places, needed, strict=False):
            self._expect(state, op, place, value)
        for output, input_ in updated_inputs(self.program.kernel_of(op)).items():
            self._expect(state, op, places[count + output], needed[input_], "updates")
        written = self._writable(op, places[count:])
        self._check_overlap(op, [effects.really(place) for place in places[:count]], written)
        made: Sequence[Bytes] = results_of(origin)
        if origin.opcode == "write-ref":
            made = needed[:1]
        elif op.attrs["host"]:
            made = self._host(state, op, needed, places)
        for value in made:
            state.contents.forget(value)
        for position, place in enumerate(written):
            state.contents.write(place, made[position] if position < len(made) else None)

    def _check_overlap(self, op: Instruction, read: list[Bytes], written: list[Bytes]) -> None:
        kernel, by_block = self.program.kernel_of(op), defaultdict(list)
        for input_, place in enumerate(read):
            by_block[place.owner].append(input_)
        for output, target in enumerate(written):
            for input_ in by_block[target.owner]:
                case = (kernel.computation, input_, output, read[input_].start - target.start)
                if read[input_].meets(target) and case not in self.trace.in_place:
                    if cause := hazard(kernel, *case[1:]):
                        raise CheckError(
                            f"{op.name}: writes {spelled(target)} over its input"
                            f" {spelled(read[input_])}, but {cause}"
                        )
                    self.trace.in_place.add(case)

    def _host(
        self, state: State, op: Instruction, needed: list[Bytes], places: list[Bytes]
    ) -> list[Bytes]:
        """Apply what a host op does to references. Returns the arrays that it makes."""
        origin, effects = self.program.origins[op], self.effects
        declared = effects_of(origin)
        signature = signature_of(origin) if origin.opcode == "external" else None
        labelled = defaultdict(list)
        for k, operand in enumerate(origin.operands):
            if isinstance(operand.type, RefType):
                label = signature.operands[k].label if signature else WILDCARD
                labelled[label].append((needed[k], places[k]))
        state.exposed |= labelled[WILDCARD]
        changed = [(needed[k], places[k]) for k in declared.writes]
        if declared.ordered:
            effects.touch(state, origin, _OUTSIDE, True)
        for cell, place in state.exposed.items() if declared.barrier else ():
            effects.touch(state, origin, cell.owner, True)
            self._expect(state, op, place, cell, "may reach")
            changed.append((cell, place))
        for cell, place in changed:
            state.contents.forget(cell)
            state.contents.write(self._writable(op, [place])[0], cell)
        arrays, returned = [], []
        results = outputs(op.attrs["calls"])
        for k, (result, value) in enumerate(zip(results, results_of(origin), strict=True)):
            if not isinstance(result.type, RefType):
                arrays.append(value)
                continue
            label = signature.results[k].label if signature else WILDCARD
            known = list(state.exposed.items()) if label == WILDCARD else labelled[label]
            returned.append(self._returned(state, value, [] if label == UNLABELLED else known))
        state.pointers[op] = tuple(returned)
        return arrays

    def _returned(self, state: State, name: Bytes, known: list[tuple[Bytes, Bytes]]) -> Pointer:
        """The host returns one of the cells that it knows, or memory of its own."""
        assert isinstance(name.owner, Result)
        fitting = [(cell, place) for cell, place in known if cell.size >= name.size]
        self.trace.host_choices = max(self.trace.host_choices, len(fitting) + 1)
        if chosen := self.choice % (len(fitting) + 1):
            cell, place = (each.part(0, name.size) for each in fitting[chosen - 1])
        else:
            own = MemoryBlock(f"the host's memory for {name.owner}", name.size)
            place = Bytes(self.trace.host_blocks.setdefault(name.owner, own), 0, name.size)
            # Two visits of the op share the cell, which a host is free to do.
            cell = Bytes(place.owner, 0, name.size)
            if not state.contents.values_in(place):
                state.contents.write(place, cell)
        state.cells[name.owner] = cell
        return Pointer(place, is_from_host=True)


def _last_uses(computation: Computation) -> dict[Instruction, int]:
    """For each op that gives references, the position of the last op that goes through one."""
    last: dict[Instruction, int] = {}
    ops = computation.instructions
    for position in reversed(range(len(ops))):
        until = last.setdefault(ops[position], position)
        passes_on = ops[position].opcode in ("view-ref", "get-tuple-element", "tuple")
        for operand in ops[position].operands:
            last[operand] = max(last.get(operand, 0), until if passes_on else position)
    last[ops[0]] = len(ops)
    return last


def _meeting(places: Sequence[Bytes]) -> list[tuple[Bytes, Bytes]]:
    by_block = defaultdict(list)
    for place in places:
        by_block[place.owner].append(place)
    return [(a, b) for each in by_block.values() for a, b in combinations(each, 2) if a.meets(b)]


_NOWHERE = MemoryBlock("no allocation", 0)
_STEPS = {"read-ref": Machine.read, "copy-ref": Machine.copy, "launch": Machine.launch}
