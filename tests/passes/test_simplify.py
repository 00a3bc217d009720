"""Inlining, folding, sharing, dead code, and what happens to loops and branches."""

import numpy as np
import pytest
from support.kernels import agreed, all_opcodes, built, kernels, loop_bodies, nests, opcodes, whole

import slicewise
from slicewise.passes.flatten import flatten
from slicewise.passes.names import Names
from slicewise.passes.simplify import simplify

X, Y, COUNT = whole(300), whole(300, seed=1), np.int32(3)
SPECIAL = np.float32([0.0, -0.0, np.inf, -np.inf, np.nan, 1.5])


def simplified(function, *arrays):
    module = built(function, *arrays)
    names = Names(op.name for op in module.instructions())
    return simplify(flatten(module, names), names)


def computed(module):
    plumbing = ("parameter", "tuple", "get-tuple-element", "constant", "broadcast")
    return [op.opcode for op in module.instructions() if op.opcode not in plumbing]


def test_calls_are_inlined_and_equal_values_are_shared():
    module = simplified(lambda b, x, y: b.call(lambda p, q: p + q, x, y) * (y + x), X, Y)
    assert computed(module) == ["add", "multiply"]


def test_constants_are_folded_and_dead_code_goes():
    def function(b, x):
        b.exp(x)
        return x * (b.constant(np.float32(2)) + 3)

    module = simplified(function, X)
    assert computed(module) == ["multiply"]
    assert [op.attrs["literal"] for op in module.instructions() if op.opcode == "constant"] == [5]


def test_a_simplified_module_prints_parses_and_runs():
    module = simplified(lambda b, x, n: b.for_loop(0, n, lambda i, y: y * 2 + x, x), X, COUNT)
    (result,) = slicewise.interpret(slicewise.parse(str(module)), X, COUNT)
    np.testing.assert_array_equal(result, 15 * X)


@pytest.mark.parametrize(
    "function",
    [
        lambda b, x: x + 0.0,
        lambda b, x: x + -0.0,
        lambda b, x: x - 0.0,
        lambda b, x: x - -0.0,
        lambda b, x: x * 0.0,
        lambda b, x: x - x,
        lambda b, x: x / x,
    ],
)
def test_identities_keep_nan_infinities_and_the_sign_of_zero(function):
    module = built(function, SPECIAL)
    got, want = slicewise.compile(module)(SPECIAL), slicewise.interpret(module, SPECIAL)
    np.testing.assert_array_equal(got, want)
    assert (np.signbit(got) == np.signbit(want))[~np.isnan(want)].all()


def test_work_that_does_not_change_leaves_the_loop():
    exe = agreed(lambda b, x, y, n: b.for_loop(0, n, lambda i, s: s + abs(y), x), X, Y, COUNT)
    (body,) = loop_bodies(exe)
    assert "abs" in all_opcodes(exe)
    assert "abs" not in opcodes(*body.reachable())


def test_work_does_not_leave_the_arm_that_needs_it():
    exe = agreed(lambda b, x, n: b.cond(n > 5, lambda: abs(x), lambda: x), X, COUNT)
    entry = exe.lowered.fused.module.entry
    assert "abs" not in opcodes(
        *(op.attrs["calls"] for op in entry.instructions if "calls" in op.attrs)
    )


def test_state_that_only_feeds_itself_is_dropped():
    def function(b, x, y, n):
        return b.for_loop(0, n, lambda i, s: (s[0] + 1, abs(s[1] + s[0])), (x, y))[0]

    assert "abs" not in all_opcodes(agreed(function, X, Y, COUNT))


def test_a_short_inner_loop_over_small_state_is_unrolled():
    def function(b, x, n):
        def sweep(_, row):
            return b.for_loop(1, 6, lambda k, r: r.at[k].add(r[k - 1]), row)

        return b.for_loop(0, n, sweep, x)

    assert all_opcodes(agreed(function, whole(6), COUNT)).count("while") == 1


@pytest.mark.parametrize(
    ("start", "step", "direction", "bound", "trips"),
    [
        (0, 3, "LT", 10, 4),
        (0, 1, "LE", 0, 1),
        (5, -2, "GT", 0, 3),
        (9, 1, "LT", 3, 0),
        (120, 5, "GT", 0, 2),
    ],
)
def test_counted_loops_make_the_right_number_of_trips(start, step, direction, bound, trips):
    def function(b):
        def more(state):
            return b.op("compare", state[0], b.constant(np.int8(bound)), direction=direction)

        state = b.constant(np.int8(start)), b.constant(np.int32(0))
        return b.while_loop(more, lambda s: (s[0] + step, s[1] + 1), state)[1]

    assert agreed(function)() == trips


@pytest.mark.parametrize("taken", [True, False])
def test_choosing_between_an_array_and_its_update_costs_the_update(taken):
    def function(b, x, flag, n):
        return b.for_loop(0, n, lambda i, s: b.where(flag, s.at[i].set(7.0), s), x)

    exe = agreed(function, X, np.bool_(taken), COUNT)
    assert not kernels(exe, "loops")
    assert len(exe.assignment.copies) == 1


def stacked(rows, row_of, reads=False):
    def function(b, x):
        def step(i, out):
            return out.at[row_of(i)].set(x + (out[0] if reads else i.astype("f32")))

        return b.for_loop(0, rows, step, b.full((40, 8), 9.0, "f32"))

    return agreed(function, whole(8))


@pytest.mark.parametrize("row_of", [lambda i: i, lambda i: 39 - i])
def test_a_stacked_output_is_not_filled_first(row_of):
    assert not nests(stacked(40, row_of))


@pytest.mark.parametrize(
    ("rows", "row_of", "reads"),
    [(39, lambda i: i, False), (40, lambda i: i // 2, False), (40, lambda i: i, True)],
)
def test_a_stacked_output_keeps_its_fill_where_that_can_be_seen(rows, row_of, reads):
    assert nests(stacked(rows, row_of, reads))


def position_of_extreme(beats, least, axis):
    def function(b, x):
        def combine(best, at, value, position):
            wins = beats(best, value) | (best != best)
            stays = wins | ((best == value) & (at < position))
            return b.where(wins, best, value), b.where(stays, at, position)

        reducer = b.computation(combine, "f32[]", "s32[]", "f32[]", "s32[]")
        operands = (
            x,
            b.iota(x.shape, axis=axis),
            b.constant(np.float32(least)),
            b.constant(np.int32(0)),
        )
        return b.op("reduce", *operands, dimensions=[axis], to_apply=reducer)[1]

    return function


@pytest.mark.parametrize("shape", [(3, 12), (40, 50)])
@pytest.mark.parametrize("axis", [0, 1])
def test_argmax_finds_the_first_extreme_or_the_first_nan(shape, axis):
    x = whole(*shape)
    x[0], x[1, [3, 7]], x[2, 3] = -np.inf, np.nan, np.nan
    for beats, least, oracle in [
        (lambda p, q: p > q, -np.inf, np.argmax),
        (lambda p, q: p < q, np.inf, np.argmin),
    ]:
        exe = agreed(position_of_extreme(beats, least, axis), x)
        np.testing.assert_array_equal(exe(x), oracle(x, axis))
        assert all_opcodes(exe).count("reduce") == 2


@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_the_first_true_or_false_is_found_by_reductions_that_vectorize(name):
    jax = pytest.importorskip("jax")
    flags = whole(40, 50) > 3
    flags[0], flags[1], flags[2] = True, False, ~flags[2]
    exe = slicewise.compile(jax.jit(lambda x: getattr(x, name)(1)).lower(flags).as_text("hlo"))
    np.testing.assert_array_equal(exe(flags), getattr(flags, name)(1))
    assert all_opcodes(exe).count("reduce") == 2


def test_a_reducer_that_only_resembles_argmax_is_left_alone():
    exe = agreed(position_of_extreme(lambda p, q: p >= q, -np.inf, 1), whole(40, 50))
    assert all_opcodes(exe).count("reduce") == 1


def test_a_value_has_the_same_bits_in_every_kernel_that_computes_it():
    def function(b, x, y, z):
        score = x[:, None] * y[:, None] + z * z
        return (score == score.max(axis=1, keepdims=True)).any(axis=1)

    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape).astype(np.float32) for shape in (200, 200, (200, 37))]
    for alias in ("exact", "none"):
        assert slicewise.compile(built(function, *arrays), alias=alias)(*arrays).all()


def test_a_chain_of_updates_of_one_block_that_are_each_read_stays_in_place():
    def function(b, x, n):
        for _ in range(6):
            x = x.at[n].set(b.minimum(x.max(), 3))
        return x

    assert len(agreed(function, X, COUNT).assignment.copies) == 1
