"""Which votes a tile may take among its own members, without asking the other tiles.

**The vote that ends a loop**, `while any(p)`. A tile stops when its own `p` is false, and so leaves
out trips that the whole batch makes. They must not matter. That is shown with a guard `g`, which is
`p` or a flag in the state:

1. Where `g` is false, a trip leaves it false, and changes no slot that is read after the loop.
2. Where `p` is false, so is `g`: at the start, and after each trip.

A counter that all members share changes on every trip, so it must not be read afterwards.

**A vote on a flag that dies out**, as in `if any(is_first_step)`. If a trip never sets a flag again
while the vote is false, the vote stays false for good. The whole batch runs until then, and the
tiles go on from there.

The proofs run a trip through the simplifier, with the assumed values put in as constants. That is
sound for one member, as all ops but the votes keep members apart, and those get unknown values.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from slicewise.hlo.effects import has_effects
from slicewise.hlo.ir import Computation, Instruction
from slicewise.hlo.ops import UPDATES
from slicewise.hlo.types import PRED
from slicewise.passes.ensembles.independence import Obstacle, Separation, is_any
from slicewise.passes.ensembles.write_backs import writes_back
from slicewise.passes.flat import CONTROL_FLOW, inputs, outputs, passed
from slicewise.passes.graph import Values
from slicewise.passes.names import Names
from slicewise.passes.simplify.literals import uniform_value
from slicewise.passes.simplify.values import SimplifyingGraph

Facts = dict[Instruction, bool]  # Arrays in which all of a member's elements have this value.
Terms = dict[Instruction, Instruction]  # For each op, one that is equal only if their values are.


@dataclass
class Stopping:
    ragged: set[Instruction] = field(default_factory=set)  # Loops that each tile ends for itself.
    dying: list[Instruction] = field(default_factory=list)  # Votes in the outermost loop's body.


def check_votes(op: Instruction, around: Computation, separation: Separation) -> Stopping:
    """Raises an Obstacle for a vote that has to be taken among all members."""
    found, left = Stopping(), dict.fromkeys(separation.votes)
    for loop, parent in _loops(op, around) if left else ():
        vote = _ending_vote(loop.attrs["condition"], separation.votes)
        if vote is not None:
            if not _Proof(loop, separation).may_stop_early(vote, parent):
                raise Obstacle(vote, "ends the loop, and more trips may change a finished member")
            found.ragged.add(loop)
            del left[vote]
    for vote in left:
        is_outermost = op.opcode == "while" and vote in op.attrs["body"].instructions
        if not is_outermost or not _Proof(op, separation).dies_out(vote):
            raise Obstacle(vote, "asks all members, and steers each by the answer")
        found.dying.append(vote)
    return found


def read_afterwards(loop: Instruction, around: Computation) -> set[int]:
    return {op.attrs["index"] for op in around.instructions if op.operands == (loop,)}


def _loops(op: Instruction, around: Computation) -> Iterator[tuple[Instruction, Computation]]:
    if op.opcode == "while":
        yield op, around
    for callee in op.called if op.opcode in CONTROL_FLOW else ():
        for each in callee.instructions:
            yield from _loops(each, callee)


def _ending_vote(condition: Computation, votes: Sequence[Instruction]) -> Instruction | None:
    """The only vote, if the condition is that and perhaps tests that are the same for all."""
    own = [op for op in condition.instructions if op in votes]
    if len(own) != 1:
        return None
    users, value = condition.users(), own[0]
    while value is not condition.root:
        if len(users[value]) != 1:
            return None
        (value,) = users[value]
        is_scalar_and = value.opcode == "and" and not value.shape
        if not (is_scalar_and or is_any(value) or value.opcode == "reshape"):
            return None
    return None if users[value] else own[0]


class _Proof:
    def __init__(self, loop: Instruction, separation: Separation) -> None:
        self.loop, self.separation = loop, separation
        self.body, self.condition = loop.attrs["body"], loop.attrs["condition"]
        self.graph = SimplifyingGraph(Names())
        self.answers = {vote: self._unknown(vote) for vote in separation.votes}
        self.state = [self._unknown(value) for value in passed(loop)]
        self.plain: Terms = {}
        self.plain = self._run(self.body, self.state, {})  # A trip, with nothing assumed.

    def dies_out(self, vote: Instruction) -> bool:
        flag = vote.operands[0]
        if flag not in inputs(self.body) or vote.shape:
            return False
        slot = flag.attrs["index"]
        return _is(self._trip({self.state[slot]: False, vote: False})[slot], False)

    def may_stop_early(self, vote: Instruction, around: Computation) -> bool:
        read, state = read_afterwards(self.loop, around), self.state

        def goes_on(state: Values, facts: Facts) -> Instruction:
            return self._run(self.condition, state, facts)[vote.operands[0]]

        def is_frozen(facts: Facts, after: Values) -> bool:
            return all(after[k] is self._assumed(state[k], facts) for k in read)

        test = goes_on(state, {})
        after = self._trip(facts := _implied(test, False))
        if is_frozen(facts, after) and _is(goes_on(after, facts), False):
            return True
        for slot, flag in enumerate(state) if self._is_one_bit_each(test) else ():
            if slot not in self.separation.views[self.loop] or not self._is_one_bit_each(flag):
                continue
            after = self._trip(facts := {flag: False})
            if not is_frozen(facts, after) or not _is(after[slot], False):
                continue
            facts = _implied(self.plain[outputs(self.body)[slot]], True)
            stays_below = _is(goes_on(self._trip(facts), facts), True)
            if stays_below and self._starts_below(slot, vote, around):
                return True
        return False

    def _is_one_bit_each(self, value: Instruction) -> bool:
        return value.array.element is PRED and value.array.size == self.separation.members

    def _starts_below(self, slot: int, vote: Instruction, around: Computation) -> bool:
        """Whether the flag starts as true only for members for which the loop's test does."""
        terms = self._run(around, [self._unknown(each) for each in inputs(around)], {})
        initial = [terms[value] for value in passed(self.loop)]
        test = self._run(self.condition, initial, {})[vote.operands[0]]
        flag = initial[slot]
        return _is(test, True) or test is flag or (flag.opcode == "and" and test in flag.operands)

    def _unknown(self, like: Instruction) -> Instruction:
        return self.graph.append(self.graph.scope, "parameter", (), like.type, {})

    def _assumed(self, term: Instruction, facts: Facts) -> Instruction:
        return self._filled(term, facts[term]) if term in facts else term

    def _filled(self, like: Instruction, value: bool) -> Instruction:
        return self.graph.broadcast(self.graph.scalar(value, like), like.shape)

    def _trip(self, facts: Facts) -> Values:
        terms = self._run(self.body, self.state, facts)
        return [terms[each] for each in outputs(self.body)]

    def _run(self, computation: Computation, given: Values, facts: Facts) -> Terms:
        assumed = (self._assumed(each, facts) for each in given)
        terms = dict(zip(inputs(computation), assumed, strict=True))
        for op in computation.instructions:
            if op not in terms:
                term = self._term(op, [terms[each] for each in op.operands], facts)
                # One fact may simplify the term that another is about.
                if self.plain.get(op) in facts and term.opcode != "constant":
                    facts.setdefault(term, facts[self.plain[op]])
                terms[op] = self._assumed(term, facts)
        return terms

    def _term(self, op: Instruction, operands: Values, facts: Facts) -> Instruction:
        if op in facts:
            return self._filled(op, facts[op])
        if op in self.answers:
            return self.answers[op]
        if op.opcode == "parameter" or has_effects(op):
            return self._unknown(op)
        if is_any(op) and _is(operands[0], False):
            return self._filled(op, False)
        if op.opcode == "get-tuple-element" and op.operands[0].opcode == "while":
            slot, initial = op.attrs["index"], operands[0].operands[:1]
            if initial and self._keeps(op.operands[0], initial[0].operands, slot, facts):
                return initial[0].operands[slot]
        term = self.graph.add(op.opcode, operands, op.type, op.attrs)
        return term.operands[0] if term.opcode == "scatter" and writes_back(term) else term

    def _keeps(self, loop: Instruction, initial: Values, slot: int, facts: Facts) -> bool:
        """Whether an inner loop never changes an array that it updates in part."""
        body = loop.attrs["body"]
        if not facts or outputs(body)[slot].opcode not in UPDATES:
            return False
        slots = zip(initial, inputs(body), outputs(body), strict=True)
        state = [first if old is new else self._unknown(first) for first, old, new in slots]
        return self._run(body, state, facts)[outputs(body)[slot]] is state[slot]


def _is(term: Instruction, value: bool) -> bool:
    known = uniform_value(term)
    return known is not None and bool(known) is value


def _implied(term: Instruction, value: bool) -> dict[Instruction, bool]:
    """What follows if all of a member's elements of the term have this value."""
    facts, pending = {}, [(term, value)]
    while pending:
        term, value = pending.pop()
        if term in facts or term.opcode == "constant":
            continue
        facts[term] = value
        if term.opcode in ("and" if value else "or", "reshape", "transpose", "broadcast"):
            pending += [(each, value) for each in term.operands]
        elif term.opcode == "not":
            pending.append((term.operands[0], not value))
        elif is_any(term) and not value:
            pending.append((term.operands[0], False))
    return facts
