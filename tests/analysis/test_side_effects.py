import itertools
import random

import pytest
from support.reference_blocks import ARRAY, REF, Block, names, yielding

import slicewise
from slicewise.analysis import AliasDb, ResourceAliases, SideEffects
from slicewise.hlo.types import TupleType


def edges_among(effects, ops):
    numbers = {op: number for number, op in enumerate(ops)}
    found = {n: [numbers[each] for each in effects.predecessors(op)] for op, n in numbers.items()}
    return {number: earlier for number, earlier in found.items() if earlier}


def edges(sequence):
    """`Ra` reads a, `Wab` writes a or b, `R?` reads anything, and `a>b` reads a and writes b."""
    block = Block()
    references = {"a": block.new("a"), "b": block.new("b"), "?": block.unknown()}
    either = block.branch([references["a"], references["b"]], yielding(0), yielding(1))
    references["ab"] = block.unpack(either)[0]
    ops = []
    for word in sequence.removesuffix(" end").split():
        if word == "ext":
            ops.append(block.external())
        elif word == "print":
            ops.append(block.op("print"))
        elif word == "add":
            ops.append(block.op("add", block.constant(1), block.constant(2)))
        elif ">" in word:
            operands = [references[name] for name in word.split(">")]
            ops.append(block.external(*operands, signature="pure (_, _!) -> ()"))
        else:
            ops.append((block.read if word[0] == "R" else block.write)(references[word[1:]]))
    module = block.module()
    effects = SideEffects(module)
    return edges_among(effects, ops + [effects.end(module.entry)] * sequence.endswith("end"))


SEQUENCES = {
    "reads stay unordered": ("Wa Ra Ra Wa Wa", {1: [0], 2: [0], 3: [1, 2], 4: [3]}),
    "cells are independent": ("Ra Wb Rb Wa end", {2: [1], 3: [0], 4: [2, 3]}),
    "an undeclared op is a barrier": (
        "Ra Wb ext Rb Rb Wa Wb end",
        {2: [0, 1], 3: [2], 4: [2], 5: [2], 6: [3, 4], 7: [5, 6]},
    ),
    "an unknown read is no barrier to reads": ("ext R? Ra Wa", {1: [0], 2: [0], 3: [1, 2]}),
    "writes after shared reads stay unordered": ("R? Rab Ra Wa Wb", {3: [0, 1, 2], 4: [0, 1]}),
    "a read needs no second edge to the barrier": ("ext Wa Ra", {1: [0], 2: [1]}),
    "a write needs no second edge to the barrier": ("ext Ra Wa", {1: [0], 2: [1]}),
    "an access to either cell joins both": ("Wa Wb Rab Wab Ra", {2: [0, 1], 3: [2], 4: [3]}),
    "prints keep their order around arithmetic": ("print add print", {2: [0]}),
    "a print does not order memory": ("Wa print Ra", {2: [0]}),
    "an unknown read stands in for the write before it": ("Wa R? Wa", {1: [0], 2: [1]}),
    "an op has a mode for each cell": ("Ra a>b Rb", {2: [1]}),
    "two writes conflict": ("Wa Wa", {1: [0]}),
}


@pytest.mark.parametrize(("sequence", "expected"), SEQUENCES.values(), ids=SEQUENCES)
def test_direct_predecessors(sequence, expected):
    assert edges(sequence) == expected


def footprint(word):
    cells = {"a": {"a"}, "b": {"b"}, "ab": {"a", "b"}, "?": {"a", "b", "other"}}
    if word in ("ext", "W?"):
        return set(), {"a", "b", "other", "output"}
    if word == "print":
        return set(), {"output"}
    if ">" in word:
        return tuple(cells[name] for name in word.split(">"))
    return (cells[word[1:]], set()) if word[0] == "R" else (set(), cells[word[1:]])


def reduced_conflicts(words):
    ancestors, direct = [], {}
    for later, (reads, writes) in enumerate(map(footprint, words)):
        earlier = enumerate(map(footprint, words[:later]))
        conflicts = {n for n, (r, w) in earlier if w & (reads | writes) or r & writes}
        implied = set().union(*(ancestors[n] for n in conflicts))
        ancestors.append(conflicts | implied)
        if conflicts:
            direct[later] = sorted(conflicts - implied)
    return direct


def test_the_edges_are_the_transitive_reduction_of_the_conflicts():
    words = ["Ra", "Wa", "Rb", "Wb", "Rab", "Wab", "R?", "R?", "W?", "print", "a>b", "?>a", "ext"]
    chance = random.Random(0)
    longer = [chance.choices(words, k=14) for _ in range(400)]
    for sequence in [*itertools.product(set(words), repeat=2), *longer]:
        assert edges(" ".join(sequence)) == reduced_conflicts(sequence), sequence


def test_a_conflict_thousands_of_accesses_back_still_has_its_edge():
    assert edges("Wa " + "Wb " * 2000 + "Ra")[2001] == [0]


def test_naming_arithmetic_and_control_flow_without_effects_have_no_edges():
    block = Block()
    first, v = block.external(), block.variable("n")
    quiet = [v, block.op("copy", v), block.op("negate", block.constant(1))]
    quiet += [block.branch([v], yielding(0), yielding(0)), block.loop([v], yielding(0))]
    last = block.external()
    effects = SideEffects(block.module())
    assert not any(effects.predecessors(op) + effects.successors(op) for op in quiet)
    assert effects.successors(first) == [last]


def test_no_edge_crosses_the_boundary_of_a_region():
    block, inside = Block(), []

    def body(region, a, b):
        inside.extend([region.read(a), region.write(b), region.read(b)])
        return ()

    function, cells = block.function(body, REF, REF), block.parameters("ab")
    outside = [block.external(), block.call(function, *cells), block.external()]
    effects = SideEffects(block.module())
    assert edges_among(effects, outside) == {1: [0], 2: [1]}
    assert edges_among(effects, [*inside, effects.end(function)]) == {2: [1], 3: [0, 2]}


def test_neighbours_are_sorted_and_can_be_filtered():
    block = Block()
    a = block.new()
    first, *reads, last = block.write(a), block.read(a), block.read(a), block.write(a)
    effects = SideEffects(block.module())
    assert effects.successors(first) == effects.predecessors(last) == reads
    assert effects.successors(first, lambda op: op is reads[1]) == [reads[1]]
    assert effects.predecessors(last, filter=lambda op: op is reads[0]) == [reads[0]]


def test_a_write_through_a_swapped_loop_result_precedes_a_read_of_the_first_cell():
    block = Block()
    a, b = block.parameters("ab")
    ops = block.write(block.unpack(block.loop([a, b], yielding(1, 0)))[0]), block.read(a)
    assert edges_among(SideEffects(block.module()), ops) == {1: [0]}


@pytest.mark.parametrize("construct", ["loop", "call"])
@pytest.mark.parametrize("same", [True, False])
def test_inner_parameters_meet_exactly_when_the_arguments_do(construct, same):
    block, ops = Block(), []

    def body(inner, x, y):
        ops.extend([inner.write(x), inner.read(y)])
        return x, y

    a, b = block.parameters("ab")
    arguments = a, a if same else b
    if construct == "loop":
        block.loop(arguments, body)
    else:
        block.call(block.function(body, REF, REF), *arguments)
    assert edges_among(SideEffects(block.module()), ops) == ({1: [0]} if same else {})


def test_a_variable_passed_as_an_argument_meets_itself_inside():
    block, ops = Block(), []

    def body(inner, x):
        ops.extend([inner.write(inner.variable("n")), inner.read(x)])
        return ()

    block.call(block.function(body, REF), block.variable("n"))
    assert edges_among(SideEffects(block.module()), ops) == {1: [0]}


def writing(position):
    def body(inner, *state):
        inner.write(state[position])
        return state

    return body


def test_control_flow_has_just_the_effects_of_its_body():
    block = Block()
    a, b = block.parameters("ab")
    ops = [block.write(a), block.loop([a, b], writing(1)), block.read(a)]
    ops += [block.branch([a, b], yielding(0, 1), writing(0)), block.read(a)]
    effects = SideEffects(block.module())
    assert edges_among(effects, ops) == {2: [0], 3: [2], 4: [3]}
    assert names(effects.accesses(ops[1]).writes) == {"b"}


def test_calls_of_one_function_on_different_cells_stay_unordered():
    block = Block()
    a, b = block.parameters("ab")
    g = block.function(writing(0), REF)
    ops = [block.call(g, a), block.call(g, b), block.call(g, a)]
    assert edges_among(SideEffects(block.module()), ops) == {2: [0]}


def test_the_contract_for_parameters_decides_whether_they_conflict():
    block = Block()
    p, q = block.parameters("pq")
    ops, module = [block.write(p), block.read(q)], block.module()
    assert edges_among(SideEffects(module), ops) == {}
    assert edges_among(SideEffects(module, ResourceAliases(module, True)), ops) == {1: [0]}


def test_declared_externals_take_turns_with_print_unless_pure():
    block = Block()
    a = block.parameter()
    ops = [block.op("print"), block.external(signature="pure () -> ()"), block.write(a)]
    ops += [block.external(signature="() -> ()"), block.external(a, signature="(_) -> ()")]
    assert edges_among(SideEffects(block.module()), ops) == {3: [0], 4: [2, 3]}


def test_the_reason_names_the_hazard_and_the_cell():
    block = Block()
    a, b = block.parameters("ab")
    write, read, again, other = block.write(a), block.read(a), block.write(a), block.read(b)
    blind, prints, barrier = block.read(block.unknown()), block.op("print"), block.external()
    second_print = block.op("print")
    reason = SideEffects(block.module()).reason
    assert reason(write, read) == reason(again, blind) == "read after write of a"
    assert reason(read, again) == "write after read of a"
    assert reason(write, again) == "write after write of a"
    assert reason(other, barrier) == f"{barrier.name} has unknown effects"
    assert reason(prints, second_print) == "both are seen outside the program"
    assert reason(write, other) == ""


def launch(block, operands, reads, writes, kernel=None, type=None):
    if kernel is None:
        inner = Block()
        for _ in operands:
            inner.parameter(ARRAY)
        inner.external()  # Would be a barrier, if an analysis looked inside.
        kernel = inner.finish(inner.pack())
    host = type is not None
    return block.op(
        "launch", *operands, type=type, calls=kernel, reads=reads, writes=writes, host=host
    )


def test_launches_and_copies_touch_what_they_list():
    block = Block()
    a, b, c = (block.op("allocate", type=REF, name=name) for name in "abc")
    ops = [launch(block, [a], (), (0,)), launch(block, [a, b], (0,), (1,))]
    ops += [block.op("copy-ref", c, a, reason="test"), launch(block, [c], (0,), ())]
    assert edges_among(SideEffects(block.module()), ops) == {1: [0], 2: [0], 3: [2]}


@pytest.mark.parametrize("signature", [None, "(_, a!) -> a"])
def test_a_host_launch_has_the_effects_of_its_op_and_its_buffers_do_not_escape(signature):
    inner = Block()
    op = inner.external(inner.parameter(ARRAY), inner.parameter(), type=REF, signature=signature)
    block = Block()
    buffer, cell = (block.op("allocate", type=REF, name=name) for name in ("buffer", "cell"))
    host = launch(block, [buffer, cell], (0,), (), inner.finish(op), inner.pack(op).type)
    inner.instructions.pop()
    module = block.module()
    aliases = ResourceAliases(module)
    accesses = SideEffects(module, aliases).accesses(host)
    assert names(aliases.cells((host, (0,)))) == (signature and {"cell"})
    assert names(aliases.reachable_by_unknown()) == (set() if signature else {"cell"})
    assert (accesses.ordered, accesses.barrier) == (True, signature is None)
    assert names(AliasDb(module).writes(host)) - {"*"} == {"cell"}
    assert names(accesses.reads) - {"*"} == {"buffer", "cell"}


def test_a_fresh_result_of_a_host_launch_is_placed_by_its_position_in_the_launch():
    inner = Block()
    op = inner.external(type=TupleType((ARRAY, REF)), signature="() -> (_, _)")
    block = Block()
    array = block.op("allocate", type=REF)
    host = launch(block, [array], (), (0,), inner.finish(op), TupleType((REF,)))
    [cell] = ResourceAliases(block.module()).cells(host)
    assert (cell.origin, cell.path) == (host, (0,))


def test_a_draw_waits_for_a_write_of_the_seed():
    module = slicewise.parse("""main {
      stream = ref<u64[2]> variable(), name="rng", container="slicewise"
      seed = u64[2] constant({0, 7})
      a = f32[] constant(0)
      write = () write-ref(stream, seed)
      ROOT draw = f32[2] rng(a, a), distribution=rng_uniform
    }""")
    assert SideEffects(module).predecessors(module["draw"]) == [module["write"]]
    assert not AliasDb(module).move_after(module["write"], module["draw"])


@pytest.mark.parametrize(
    "op", ["add-dependency(r, t)", 'custom-call(r), custom_call_target="Sharding"', "copy(r)"]
)
def test_a_reference_keeps_its_cell_through_an_op_that_only_hands_it_on(op):
    module = slicewise.parse(f"""main {{
      r = ref<f32[3]> parameter(0)
      x = f32[3] parameter(1)
      t = token[] after-all()
      same = ref<f32[3]> {op}
      write = () write-ref(same, x)
      read = f32[3] read-ref(r)
      ROOT results = tuple(read, same)
    }}""")
    assert SideEffects(module).predecessors(module["read"]) == [module["write"]]
    assert ResourceAliases(module).forwarded(module.entry) == {(1,): (0, ())}
