import operator

import numpy as np
import pytest

from slicewise.hlo.builder import Builder
from slicewise.hlo.errors import LimitError, ShapeError, UnsupportedError
from slicewise.hlo.interpreter import interpret
from slicewise.hlo.parser import parse
from slicewise.hlo.types import ArrayType, type_of
from slicewise.hlo.variables import Variables

CUBE = np.arange(60, dtype=np.float32).reshape(3, 4, 5)


def finish(builder, result=None):
    """The module as read back from its text, so that every test also pins the round trip."""
    text = str(builder.build(result))
    module = parse(text)
    assert str(module) == text
    return module


def run(function, *arrays, open_shapes=False):
    b = Builder()
    types = [type_of(array) for array in arrays]
    if open_shapes:
        types = [ArrayType(t.element, tuple(d if d == 1 else "?" for d in t.dims)) for t in types]
    parameters = [b.parameter(f"p{k}", type_) for k, type_ in enumerate(types)]
    return interpret(finish(b, function(b, *parameters)), *arrays)


def assert_same(got, want):
    np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize(
    "name",
    "add sub mul floordiv mod and_ or_ xor lt le gt ge eq ne".split(),  # noqa: SIM905
)
def test_integer_operators_agree_with_numpy_in_both_orders(name):
    apply = getattr(operator, name)
    x, y = np.int32([[-7], [7], [6], [-1]]), np.int32([2, -2, 3])
    got = run(lambda b, p, q: (apply(p, q), apply(p, 3), apply(-5, q), apply(x, q)), x, y)
    for each, want in zip(got, (apply(x, y), apply(x, 3), apply(-5, y), apply(x, y)), strict=True):
        assert_same(each, want)


def test_float_floor_division_is_not_the_floor_of_a_rounded_quotient():
    x = np.float64([1.0, -1.0, 7.5])
    assert_same(run(lambda b, p: p // 0.1, x), x // 0.1)


@pytest.mark.parametrize("apply", [operator.floordiv, operator.mod])
@pytest.mark.parametrize(
    "values", [np.float32([0, -0.0, 1, -1, 3, -4, np.inf, -np.inf]), np.int32([0, 5, -5, 2, -1])]
)
def test_division_by_zero_and_the_signs_of_zeros_are_numpys(apply, values):
    got = run(lambda b, p, q: apply(p, q), values[:, None], values)
    with np.errstate(all="ignore"):
        want = apply(values[:, None], values)
    assert_same(got, want)
    assert_same(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


def test_an_imaginary_number_is_true():
    got = run(lambda b, p: (p.astype(bool), p.any(), p[:2].all()), np.complex64([1j, 2, 0]))
    assert [each.tolist() for each in got] == [[True, True, False], True, True]


@pytest.mark.parametrize("selector", [np.int32(0), np.int32(2), np.float32(0.5), np.False_])
def test_cond_takes_any_number_as_python_does(selector):
    assert run(lambda b, p: b.cond(p, lambda: 10, lambda: 20), selector) == (10 if selector else 20)


@pytest.mark.parametrize("selector", [False, True])
def test_switch_takes_a_predicate_as_zero_or_one(selector):
    got = run(lambda b, p: b.switch(p, [lambda: 10, lambda: 20]), np.bool_(selector))
    assert got == [10, 20][selector]


def test_a_huge_unsigned_index_is_clamped_to_the_end():
    assert run(lambda b, p, i: p[i], np.float32([1, 2, 3]), np.uint64(2**63 + 1)) == 3


def test_a_narrow_index_into_a_very_long_axis_builds():
    b = Builder()
    element = b.parameter("x", f"s8[{2**32}]")[b.parameter("i", "s32[]")]
    assert f"constant({2**31 - 1})" in str(b.build(element))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda b, p: p.at[3].set(9),
        lambda b, p: p[-4],
        lambda b, p: b.new_ref(p)[3],
        lambda b, p: p.broadcast_to(5),
    ],
)
def test_what_a_static_size_refuses_an_open_one_refuses_when_it_is_known(mistake):
    with pytest.raises(ShapeError):
        run(mistake, np.float32([1, 2, 3]), open_shapes=True)


def test_right_shift_follows_the_sign_of_the_type():
    for x in (np.int8([-128, 64]), np.uint8([128, 64])):
        assert_same(run(lambda b, p: p >> 2, x), x >> 2)


@pytest.mark.parametrize("open_shapes", [False, True])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((4,), (4,)),
        ((3, 4), (4,)),
        ((4,), (2, 4, 5)),
        ((2, 3, 4), (4, 5)),
        ((2, 1, 3, 4), (6, 4, 5)),
    ],
)
def test_matmul_agrees_with_numpy(left, right, open_shapes):
    x, y = (np.arange(np.prod(shape), dtype=np.int32).reshape(shape) for shape in (left, right))
    assert_same(run(lambda b, p, q: p @ q, x, y, open_shapes=open_shapes), x @ y)


@pytest.mark.parametrize("open_shapes", [False, True])
@pytest.mark.parametrize("name", ["sum", "max", "min", "any", "all"])
def test_reductions_agree_with_numpy(name, open_shapes):
    for options in ({}, {"axis": -1}, {"axis": (2, 0), "keepdims": True}):
        reduce = operator.methodcaller(name, **options)
        got = run(lambda b, p, f=reduce: f(p - 9), CUBE, open_shapes=open_shapes)
        assert_same(got, reduce(CUBE - 9))


ROWS, COLUMNS = np.int32([[2], [0]]), np.int32([3, 0, 1])
S = np.s_
INDICES = [
    *(S[1], S[-1, 2, -2], S[:], S[1:], S[:, :-1], S[..., ::2], S[::-1, 3:0:-2], S[2:1], S[-9:9]),
    *(S[None, 1, ..., None], S[:, None], S[np.int32(1), 1:3], S[COLUMNS[1:]], S[:, COLUMNS]),
    *(S[ROWS, COLUMNS], S[ROWS, :, COLUMNS], S[1, 1:, COLUMNS], S[::2, 1, COLUMNS]),
    *(S[None, ROWS, COLUMNS, ::-1], S[:, ROWS, ..., COLUMNS], S[1:, ROWS, None, COLUMNS]),
]


@pytest.mark.parametrize("open_shapes", [False, True])
@pytest.mark.parametrize("index", INDICES, ids=range(len(INDICES)))
def test_indexing_and_updates_agree_with_numpy(index, open_shapes):
    def program(b, p):
        cell = b.new_ref(p)
        cell[index] *= 3
        return p[index], p.at[index].set(-1), p.at[index].add(2 * p[index]), cell.read()

    read, replaced, added, written = run(program, CUBE, open_shapes=open_shapes)
    assert_same(read, CUBE[index])
    want = CUBE.copy()
    want[index] *= 3
    assert_same(added, want)
    assert_same(written, want)
    want[index] = -1
    assert_same(replaced, want)


@pytest.mark.parametrize(("start", "clamped"), [(-3, 0), (1, 1), (9, 2)])
def test_a_run_time_start_is_clamped_in_blocks_and_in_strided_selections(start, clamped):
    def program(b, p, i):
        return p[i], p[0, b.span(i, 2)], p.at[i, ::2].set(0)

    row, block, updated = run(program, CUBE, np.int32(start))
    assert_same(row, CUBE[clamped])
    assert_same(block, CUBE[0, clamped : clamped + 2])
    want = CUBE.copy()
    want[clamped, ::2] = 0
    assert_same(updated, want)


def test_repeated_indices_accumulate():
    got = run(lambda b, i: b.zeros(3, "s32").at[i].add(1), np.int32([2, 0, 2, 2]))
    assert_same(got, np.int32([1, 0, 3]))


def test_closures_capture_through_nested_loops_branches_and_calls():
    def program(b, x, limit):
        def outer(i, total):
            def inner(j, partial):
                return b.cond(
                    j < i, lambda: partial + b.call(lambda k: x[i, k], j), lambda: partial
                )

            return b.for_loop(0, limit, inner, total)

        return b.for_loop(0, 4, outer, 0.0)

    assert run(program, CUBE[0], np.int32(2)) == np.tril(CUBE[0], -1)[:, :2].sum()


def test_a_loop_carries_nested_tuples_and_its_condition_captures_too():
    def program(b, bound, step):
        return b.while_loop(
            lambda s: s[1][0] < bound, lambda s: (s[0] + 1, (s[1][0] * step, 7)), (0, (step, 0))
        )

    assert run(program, np.float64(100), np.float64(3)) == (4, (243, 7))


@pytest.mark.parametrize(("index", "want"), [(0, 11), (1, 20), (2, 0), (-1, 0)])
def test_switch_takes_the_last_branch_when_out_of_range(index, want):
    def program(b, i, x):
        return b.switch(i, [lambda y: y + 1, lambda y: y + x, lambda y: 0], x)

    assert run(program, np.int32(index), np.float32(10)) == want


def test_references_views_and_variables_keep_their_writes():
    b = Builder()
    cell = b.parameter("cell", "ref<s32[6]>", tag=0)
    calls = b.variable("calls", "s32[]")
    calls[...] += 1
    tail = cell.view((2, 2), offset=2)
    b.for_loop(0, 2, lambda i: tail.__setitem__((i, 1), calls.read() + i))
    b.cond(calls.read() > 1, lambda: cell.view(2).write(9))
    module, store, array = finish(b), Variables(), np.zeros(6, np.int32)
    interpret(module, array, variables=store)
    assert array.tolist() == [0, 0, 0, 1, 0, 2]
    interpret(module, array, variables=store)
    assert array.tolist() == [9, 9, 0, 2, 0, 3]


def test_print_externals_and_lists_run_in_the_order_built(capsys):
    b = Builder()
    items = b.new_list(b.parameter("x", "s32[]"))
    items.append(b.external("double", items[0], result="s32[]"))
    b.print(items[1], message='a "quoted" word')
    interpret(finish(b), np.int32(4), externals={"double": lambda x: x * 2})
    assert capsys.readouterr().out == 'a "quoted" word 8\n'


def test_named_dimensions_survive_broadcasting():
    b = Builder()
    x = b.parameter("x", "f32[n,5]")
    centred = x - x.sum(1, keepdims=True) / x.size(0).astype("f32") + b.iota(("n", 1), "f32")
    assert str(centred.type) == "f32[n,5]"
    want = CUBE[0] - CUBE[0].sum(1, keepdims=True) / 4 + np.arange(4, dtype=np.float32)[:, None]
    assert_same(interpret(finish(b, centred), CUBE[0]), want)


def test_an_array_of_unknown_rank_takes_scalars_sums_and_a_shape_argument():
    b = Builder()
    x, shape = b.parameter("x", "f32[*]"), b.parameter("shape", "s32[2]")
    module = finish(b, ((x * 2).reshape(shape), x.sum()))
    doubled, total = interpret(module, CUBE, np.int32([6, 10]))
    assert_same(doubled, 2 * CUBE.reshape(6, 10))
    assert total == CUBE.sum()


def test_donated_parameters_and_names_reach_the_module():
    b = Builder("step")
    b.parameter("kept", "f32[2]")
    x, _ = b.parameter("pair", "(f32[2], s32[])", donate=True)
    module = finish(b, (x + 1).named("sum"))
    assert module.buffer_donors == ((1, (0,)), (1, (1,)))
    assert module["sum"] is module.entry.root


def test_a_constant_does_not_follow_later_changes_to_its_array():
    b, array = Builder(), np.float32([1, 2])
    module = b.build(b.constant(array))
    array[0] = 5
    assert_same(interpret(module), np.float32([1, 2]))


def leak(b, x):
    inner = []
    b.call(lambda: inner.append(x + 1))
    return inner[0] + 1


@pytest.mark.parametrize(
    ("mistake", "kind", "words"),
    [
        (lambda b, x: x + b.zeros(3, "s32"), ShapeError, "cannot be broadcast together"),
        (lambda b, x: x + x.astype("f32"), ShapeError, "differ in element type"),
        (lambda b, x: x * 0.5, ShapeError, "astype"),
        (lambda b, x: x + 2**40, ShapeError, "cannot be a constant"),
        (lambda b, x: x / 2, ShapeError, "use //"),
        (lambda b, x: x[4], ShapeError, "outside axis 0"),
        (lambda b, x: x[0, 0], ShapeError, "too many indices"),
        (lambda b, x: x[x > 0], ShapeError, "must be of integers"),
        (lambda b, x: x[x[0] :], ShapeError, "use span"),
        (lambda b, x: x.__setitem__(0, 1), ShapeError, "immutable"),
        (lambda b, x: bool(x[0] > 0), ShapeError, "use cond"),
        (lambda b, x: x.reshape(3), ShapeError, "do not fill"),
        (lambda b, x: x.reduce(lambda p, q: p + x[0], 0), ShapeError, "arguments and constants"),
        (lambda b, x: b.while_loop(lambda s: True, lambda s: s[:2], x), ShapeError, "must be"),
        (lambda b, x: x + Builder().constant(1), ShapeError, "another builder"),
        (leak, ShapeError, "return it from that function"),
        (lambda b, x: b.op("windows", x, window=[(2,)]), UnsupportedError, "windows"),
        (lambda b, x: x.astype("u4"), UnsupportedError, "u4"),
        (lambda b, x: b.zeros((2**30, 2**30)), LimitError, "array bytes"),
    ],
)
def test_a_mistake_is_reported_by_the_line_that_makes_it(mistake, kind, words):
    b = Builder()
    with pytest.raises(kind, match=words):
        mistake(b, b.parameter("x", "s32[4]"))
