"""The analyses against what the interpreter really does."""

import random
from collections import defaultdict
from functools import partial

import pytest
from support.reference_programs import OVERLAPS, TRIPS, generate

from slicewise import parse
from slicewise.analysis import AliasDb, ResourceAliases, SideEffects
from slicewise.hlo.interpreter import interpret
from slicewise.hlo.types import RefType

SEEDS = range(8)


def interpreted(program, trips, overlap, observer=None):
    def prepare(variables, externals):
        options = {"variables": variables, "externals": externals, "observer": observer}
        return partial(interpret, program.module, **options)

    return program.observe(prepare, trips, overlap)


def observed_aliases(program, trips, overlap):
    named = defaultdict(set)
    alive = {}  # Keeping every cell alive keeps its address from being used again.

    def observer(op, value):
        if isinstance(op.type, RefType):
            place = value.as_view().ctypes.data, value.as_view().nbytes
            alive[place] = value
            named[place].add(op)

    interpreted(program, trips, overlap, observer)
    return {
        (first, second)
        for here in named
        for there in named
        if alive[here].overlaps(alive[there])
        for first in named[here]
        for second in named[there]
    }


def check_predictions(seed):
    program = generate(seed)
    for overlap in OVERLAPS:
        may_overlap = overlap != "distinct"
        aliases = ResourceAliases(program.module, may_overlap)
        databases = [AliasDb(program.module, may_overlap)]
        databases += [AliasDb(program.module, may_overlap, False, seed % 2, not seed % 2)]
        observed = set().union(*(observed_aliases(program, trips, overlap) for trips in TRIPS))
        assert any(first is not second for first, second in observed) or overlap == "distinct"
        for first, second in observed:
            assert all(each.may_alias(first, second) for each in (aliases, *databases))
            if aliases.is_unknown(first) and not aliases.is_unknown(second):
                made_by_host = {c for c in aliases.cells(second) if c.origin.opcode == "external"}
                assert made_by_host or aliases.cells(second) & aliases.reachable_by_unknown()


def shuffle(computation, effects, chance):
    """A random order that respects operands and control edges, and nothing else."""
    waiting = {op: {*op.operands, *effects.predecessors(op)} for op in computation.instructions}
    followers = defaultdict(list)
    for op, earlier in waiting.items():
        for each in earlier:
            followers[each].append(op)
    ready, order = [op for op, earlier in waiting.items() if not earlier], []
    while ready:
        order.append(ready.pop(-1 if chance.random() < 0.5 else chance.randrange(len(ready))))
        for op in followers[order[-1]]:
            waiting[op].remove(order[-1])
            if not waiting[op]:
                ready.append(op)
    computation.instructions[:] = order


def follow_the_graph(module, may_overlap, chance):
    effects = SideEffects(module, ResourceAliases(module, may_overlap))
    for computation in module.computations:
        shuffle(computation, effects, chance)


def follow_the_database(module, may_overlap, chance):
    db = AliasDb(module, may_overlap)
    for computation in module.computations:
        for _ in computation.instructions:
            move = chance.choice([db.move_after, db.move_before, db.hoist_before])
            move(*chance.sample(computation.instructions, 2))


def check_reordering(seed, reorder):
    chance = random.Random(seed)
    for overlap in OVERLAPS:
        original, reordered = generate(seed), generate(seed)
        reorder(reordered.module, overlap != "distinct", chance)
        assert str(reordered.module) != str(original.module)
        for trips in TRIPS:
            assert interpreted(reordered, trips, overlap) == interpreted(original, trips, overlap)


@pytest.mark.parametrize("seed", SEEDS)
def test_every_alias_that_the_interpreter_observes_was_predicted(seed):
    check_predictions(seed)


@pytest.mark.parametrize("reorder", [follow_the_graph, follow_the_database])
@pytest.mark.parametrize("seed", SEEDS)
def test_any_order_that_an_analysis_allows_gives_the_same_result(seed, reorder):
    check_reordering(seed, reorder)


def test_an_order_chosen_for_distinct_arguments_is_seen_to_fail_on_equal_ones():
    def differs(seed):
        reordered = generate(seed)
        follow_the_graph(reordered.module, False, random.Random(seed))
        return interpreted(reordered, 1, "equal") != interpreted(generate(seed), 1, "equal")

    assert any(map(differs, SEEDS))


@pytest.mark.parametrize("seed", SEEDS[:5])
def test_generated_programs_are_valid_text(seed):
    text = str(generate(seed).module)
    assert str(parse(text)) == text
