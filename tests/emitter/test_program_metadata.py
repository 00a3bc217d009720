"""The metadata of whole programs, read back from their IR and judged by LLVM's rule."""

import itertools
import re

import numpy as np
import pytest
from support import programs
from support.plans import SIZE, arguments, assert_equal, confirm, module_of, unfused

import slicewise
from slicewise.buffers.checker.accesses import accesses_of
from slicewise.buffers.checker.annotations import Separation, claim_of
from slicewise.emitter.interface import ENTRY
from slicewise.passes.tuning import tuned
from slicewise.verification import check_plan

REFERENCE = f"ref<s32[{SIZE}]>"


class Metadata:
    def __init__(self, executable):
        self.accesses = accesses_of(executable.llvm_ir, ENTRY)
        self.rule = Separation(executable.llvm_ir)

    def of(self, name, is_write=False):
        """The accesses to arrays by the kernels that are named after this instruction."""
        found = [
            access
            for access in self.accesses
            if re.match(rf"{name}(\.|__)", access.op)
            and access.is_write == is_write
            and not any(target.is_exact for target in access.targets)
        ]
        assert found
        return found

    def verdicts(self, firsts, seconds):
        pairs = itertools.product(firsts, seconds)
        return {self.rule.separates(claim_of(a.line), claim_of(b.line)) for a, b in pairs}


def test_the_body_and_the_condition_of_a_loop_agree_on_the_metadata_of_its_state():
    def case(b):
        return b.while_loop(
            lambda x: x.max().named("top") < 10_000, lambda x: (x + 999).named("y"), b.temporary()
        )

    metadata = Metadata(confirm(unfused(module_of(case))))
    stores, loads = metadata.of("y", True), metadata.of("top")
    assert len({claim_of(each.line) for each in stores + loads}) == 1
    assert metadata.verdicts(stores, loads) == {False}
    assert not any("invariant" in each.line for each in loads)


@pytest.mark.parametrize("alias", ["exact", "local"])
def test_the_load_and_the_store_of_an_op_in_place_are_not_separated(alias):
    metadata = Metadata(unfused(module_of(lambda b: (-b.temporary()).named("y")), alias=alias))
    assert metadata.verdicts(metadata.of("y"), metadata.of("y", True)) == {False}


@pytest.mark.parametrize("alias", ["exact", "local"])
def test_read_only_parameters_are_separated_from_the_result_and_may_be_one_array(alias):
    executable = slicewise.compile(module_of(lambda b: (b.p + b.q).named("y")), alias=alias)
    metadata = Metadata(executable)
    assert metadata.verdicts(metadata.of("y"), metadata.of("y", True)) == {True}
    assert all("!invariant.load" in each.line for each in metadata.of("y"))
    n, p, _ = arguments(0)
    assert_equal(executable(n, p, p), (2 * p,))


@pytest.mark.parametrize("alias", ["exact", "local"])
def test_a_donated_parameter_is_neither_invariant_nor_separated_from_its_result(alias):
    module = module_of(lambda b: (-b.p).named("y"), {0: 1})
    metadata = Metadata(confirm(slicewise.compile(module, alias=alias, donate=True)))
    assert metadata.verdicts(metadata.of("y"), metadata.of("y", True)) == {False}
    assert not any("invariant" in each.line for each in metadata.of("y"))


def store_through(choose, **bindings):
    """Whether a store through the chosen reference is separated from loads of a, b, c and d."""
    b = slicewise.Builder()
    n, p = b.parameter("n", "s32[]"), b.parameter("p", f"s32[{SIZE}]")
    cells = [*(b.parameter(name, REFERENCE) for name in "abc"), b.new_ref(p)]
    b.for_loop(0, n, lambda i: cells[3].write(cells[3].read() + i))
    choose(b, n, cells).write((-p).named("stored"))
    sums = [
        cell.read().sum().named(f"sum_{name}") for name, cell in zip("abcd", cells, strict=True)
    ]
    with tuned(large_from_weight=10**9):  # A shared function has scopes of its own.
        executable = slicewise.compile(b.build(tuple(sums)), filter=lambda op: False, **bindings)
    check_plan(executable)
    metadata = Metadata(executable)
    stores = [
        access
        for access in metadata.accesses
        if access.is_write and (len(access.targets) > 1 or min(access.targets).kind == "host")
    ]
    return [metadata.verdicts(stores, metadata.of(f"sum_{name}")) for name in "abcd"]


def test_a_store_through_one_of_two_references_is_separated_from_the_others_only():
    verdicts = store_through(lambda b, n, cells: b.cond(n > 0, lambda: cells[0], lambda: cells[1]))
    assert verdicts == [{False}, {False}, {True}, {True}]


def test_a_store_through_an_unknown_reference_is_separated_only_from_what_never_escapes():
    verdicts = store_through(
        lambda b, n, cells: b.external("any", result=REFERENCE), externals={"any": print}
    )
    assert verdicts == [{False}, {False}, {False}, {True}]


@pytest.mark.parametrize("checked", [False, True])
def test_a_fresh_reference_from_an_external_op_is_not_taken_for_constant(checked):
    b = slicewise.Builder()
    n = b.parameter("n", "s32[]")
    fresh = b.external("make", result=REFERENCE, signature="() -> _")

    def count(i):
        fresh[i % 2] += 1

    b.for_loop(0, n, count)
    externals = {"make": lambda: np.zeros(SIZE, np.int32)}
    executable = slicewise.compile(b.build(fresh[:2]), checked=checked, externals=externals)
    check_plan(executable)
    assert executable(7).tolist() == [4, 3]


@pytest.mark.parametrize("alias", ["exact", "local"])
def test_references_that_swap_on_each_trip_are_not_separated(alias):
    def case(b):
        def body(i, state):
            x, y, total = state
            x.write((b.p + i).named("stored"))
            return y, x, total + y.read().sum().named("loaded")

        return b.for_loop(0, b.n, body, (b.new_ref(b.p), b.new_ref(b.q), b.n))[2]

    metadata = Metadata(confirm(unfused(module_of(case), alias=alias)))
    assert metadata.verdicts(metadata.of("stored", True), metadata.of("loaded")) == {False}


@pytest.mark.parametrize(("slots", "alias"), [(2, "exact"), (3, "exact"), (2, "local")])
@pytest.mark.parametrize("size", [2, SIZE])
def test_a_value_stored_on_one_trip_is_seen_on_the_next_under_another_name(slots, size, alias):
    def case(b):
        def body(i, cells):
            cells[0][1] = cells[1][1] * 3 + i
            cells[1][0] = cells[0][0] + cells[-1][1]
            return (*cells[1:], cells[0])

        cells = b.for_loop(0, b.n, body, tuple(b.new_ref(b.p + k) for k in range(slots)))
        arrays = b.repeat(lambda *xs: (*xs[1:], b.reverse(xs[0]) + xs[1]), *[b.q] * slots)
        return (*(cell.read() for cell in cells), *arrays)

    confirm(slicewise.compile(module_of(case, size=size), alias=alias), (0, 1, 2, 3, 4, 23))


@pytest.mark.parametrize("second_call", ["t, s", "s, s"])
def test_no_claim_about_one_call_of_a_function_is_carried_into_another(second_call):
    text = f"""HloModule calls
    g {{
      from = {REFERENCE} parameter(0)  to = {REFERENCE} parameter(1)
      before = s32[{SIZE}] read-ref(from)
      flipped = s32[{SIZE}] reverse(before), dimensions={{0}}
      written = () write-ref(to, flipped)
      after = s32[{SIZE}] read-ref(from)
      ROOT change = s32[{SIZE}] subtract(after, before)
    }}
    ENTRY main {{
      s = {REFERENCE} parameter(0)  t = {REFERENCE} parameter(1)
      first = s32[{SIZE}] call(s, t), to_apply=g
      second = s32[{SIZE}] call({second_call}), to_apply=g
      ROOT both = (s32[{SIZE}], s32[{SIZE}]) tuple(first, second)
    }}"""
    executable, ours, theirs = slicewise.compile(text), arguments(0)[1:], arguments(0)[1:]
    check_plan(executable)
    assert_equal((executable(*ours), *ours), (slicewise.interpret(text, *theirs), *theirs))


def without_aliasing_facts(llvm_ir):
    """The code, with each other metadata node spelled out in place of its number."""
    nodes = dict(re.findall(r"^(!\d+) = (.*)$", llvm_ir, re.MULTILINE))
    code = re.sub(r"^!\d+ = .*\n?", "", llvm_ir, flags=re.MULTILINE)
    code = re.sub(r", !(alias\.scope|noalias|invariant\.load) !\d+", "", code)
    for _ in range(2):  # A loop's node lists its hints, and itself.
        code = re.sub(r"!\d+", lambda match: nodes[match[0]], code)
    return re.sub(r"!\d+", "!", code).strip()


@pytest.mark.parametrize("seed", range(200, 203))
def test_the_modes_differ_only_in_aliasing_facts_and_give_the_same_results(seed):
    program = programs.generate(seed)
    exact, local, none = (
        slicewise.compile(program.module, alias=a) for a in ("exact", "local", "none")
    )
    assert len({without_aliasing_facts(each.llvm_ir) for each in (exact, local, none)}) == 1
    assert not re.search(r"alias\.scope|noalias|invariant", none.llvm_ir)
    program.check(exact(*program.arguments()), none(*program.arguments()))


def test_each_slice_has_one_pair_of_lists_and_no_list_is_empty():
    def case(b):
        x, y = b.repeat(lambda x, y: (b.reverse(x) + y, x), b.p, b.temporary())
        return x * b.reverse(y), b.update(y)

    executable = unfused(module_of(case))
    claims = {}
    for access in Metadata(executable).accesses:
        claim = claim_of(access.line)
        assert not any(f"\n{node} = !{{  }}" in executable.llvm_ir for node in claim)
        if "memcpy" not in access.line and not min(access.targets).is_exact:
            assert claims.setdefault(access.targets, claim) == claim
    assert len(claims) > 3
