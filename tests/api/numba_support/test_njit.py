"""Each kernel here would give a wrong answer if LLVM were told one thing too much."""

import ctypes
import itertools

import numpy as np
import pytest
from llvmlite import ir

from slicewise import CheckError
from slicewise.numba_support import njit

numba = pytest.importorskip("numba")

from support.numba_programs import Holder, Inner, Outer, always_separate  # noqa: E402

GLOBAL = np.zeros(200_000)  # Too large for Numba to freeze, so it keeps the address.


@pytest.fixture(autouse=True)
def _with_a_variant_even_where_it_gains_nothing():
    with always_separate():
        yield


def has_separate_variant(function):
    lines = function.inspect_llvm(function.signatures[-1]).splitlines()
    return any(line.startswith("define") and ".separate" in line for line in lines)


def separated(kernel):
    findings = kernel.aliasing().findings[0]
    assert not findings.refusal
    return {*findings.written, *findings.read}


def shift(target, source, step=1.0):
    for i in range(target.size):
        target[i] = source[i] + source[0] + step


def test_every_pair_of_views_gives_the_result_of_python():
    compiled = njit(shift)
    cuts = [np.s_[:20], np.s_[1:21], np.s_[19:39], np.s_[20:40], np.s_[:40:2], np.s_[1:41:2]]
    cuts += [np.s_[19::-1], np.s_[38:18:-1], np.s_[39:19:-1]]
    for first, second in itertools.product(cuts, repeat=2):
        got, expected = np.arange(41.0), np.arange(41.0)
        compiled(got[first], source=got[second])
        shift(expected[first], expected[second])
        np.testing.assert_array_equal(got, expected, f"{first} and {second}")
    assert has_separate_variant(compiled)


@pytest.fixture(scope="module")
def sees_its_own_store():
    @njit
    def kernel(nested):
        target, (_, (source,)) = nested
        before = source[0, 0]
        target[-1, -1] += 1
        return source[0, 0] != before

    return kernel


def test_one_shared_element_inside_nested_tuples_is_noticed(sees_its_own_store):
    grid = np.zeros((6, 6))
    for source in (grid[2:, 2:], grid[2::-1, 2::-1], grid[2:, 2::-1]):
        assert sees_its_own_store((grid[:3, :3], (1, (source,))))
    assert not sees_its_own_store((grid[:3, :3], (1, (grid[3:, 3:],))))
    assert has_separate_variant(sees_its_own_store)


def test_a_read_only_view_of_a_written_array_is_noticed(sees_its_own_store):
    grid = np.zeros((1, 1))
    assert sees_its_own_store((grid, (1, (np.broadcast_to(grid, (2, 2)),))))


def test_separate_views_of_one_base_can_be_returned():
    @njit
    def swap(first, second):
        first[0], second[0] = second[0], first[0]
        return second[:1], first[:1]

    base = np.arange(4.0)
    assert [each.tolist() for each in swap(base[:2], base[2:])] == [[0], [2]]
    assert has_separate_variant(swap)


def test_an_array_out_of_a_list_may_be_any_array():
    @njit
    def kernel(array, arrays):
        other = arrays[0]
        array[0] = 1
        other[0] = 2
        return array[0]

    array = np.zeros(1)
    assert kernel(array, numba.typed.List([array])) == 2
    assert separated(kernel) == {"array"}


def test_a_record_may_lie_in_an_array():
    @njit
    def kernel(array, record):
        array[0] = 1
        record.x = 2
        return array[0]

    array = np.zeros(1)
    assert kernel(array, array.view([("x", float)])[0]) == 2


def test_a_global_array_gets_no_promise_even_in_a_callee():
    @numba.njit
    def read_global(i):
        return GLOBAL[i]

    @njit
    def kernel(array, i):
        before = read_global(i)
        array[0] += 1
        return read_global(i) - before

    assert kernel(GLOBAL, 0) == 1
    assert separated(kernel) == {"array"}


@numba.extending.intrinsic
def pointer_at(_, address):
    pointer = numba.types.CPointer(numba.float64)

    def generate(context, builder, _, values):
        return builder.inttoptr(values[0], context.get_value_type(pointer))

    return pointer(address), generate


def test_a_raw_address_gets_no_promise():
    @njit
    def kernel(array, address):
        array[0] = 1
        pointer_at(address)[0] = 2
        return array[0]

    array = np.zeros(1)
    assert kernel(array, array.ctypes.data) == 2


def test_a_foreign_function_gets_no_promise():
    array = np.zeros(1)
    poke = ctypes.CFUNCTYPE(None)(lambda: array.fill(2))

    @njit
    def kernel(array):
        array[0] = 1
        poke()
        return array[0]

    assert kernel(array) == 2


def test_a_way_into_python_gets_no_promise():
    @njit
    def kernel(array):
        array[0] = 1
        with numba.objmode():
            GLOBAL[0] = 2
        return array[0]

    assert kernel(GLOBAL) == 2
    assert separated(kernel) == {"array"}


def test_signatures_options_math_and_exceptions_work_as_in_numba():
    @njit("float64(float64[::1], float64[::1])", fastmath=True, nogil=True)
    def kernel(first, second):
        if first.size != second.size:
            raise ValueError("sizes differ")
        return np.sum(np.tanh(first) * second)

    assert kernel(np.ones(3), np.ones(3)) == pytest.approx(3 * np.tanh(1))
    assert has_separate_variant(kernel)
    with pytest.raises(ValueError, match="sizes differ"):
        kernel(np.ones(3), np.ones(2))


def test_a_call_from_compiled_code_is_guarded_too():
    @njit
    def fill(target, source, depth):
        if depth:
            return fill(target, target, depth - 1)
        source[0] = 1
        target[0] = 2
        return source[0]

    assert [fill(np.zeros(1), np.zeros(1), depth) for depth in (0, 1)] == [1, 2]


def test_two_fields_may_be_one_array_and_two_objects_one_object():
    @njit
    def kernel(p, q):
        before = p.b[0] + q.gain
        p.a[0] += 1
        p.inner.gain += 10
        return p.b[0] + q.gain - before

    a, b, u, v = np.zeros((4, 1), np.int64)
    inner = Inner(u)
    assert kernel(Outer(a, b, inner), Inner(v)) == 0
    assert kernel(Outer(a, a, inner), Inner(v)) == 1
    assert kernel(Outer(a, b, inner), inner) == 10
    assert separated(kernel) == {"p", "p.a", "p.b", "p.inner", "q"}


def rebind_directly(q, others, array):
    q.u = array


def rebind_through_a_list(q, others, array):
    others[0].u = array


def rebind_in_python(q, others, array):
    with numba.objmode():
        setattr(others[0], "u", array)  # noqa: B010


@pytest.mark.parametrize("how", [rebind_directly, rebind_through_a_list, rebind_in_python])
def test_a_field_may_be_rebound_in_the_loop(how):
    rebind = numba.njit(how)

    @njit
    def kernel(q, others, array):
        total = 0
        for _ in range(array.size):
            array[0] = 1
            q.u[0] = 2
            total = 10 * total + array[0]
            rebind(q, others, array)
        return total

    q = Inner(np.zeros(1, np.int64))
    assert kernel(q, numba.typed.List([q]), np.zeros(3, np.int64)) == 122
    assert "array" in separated(kernel)


def test_an_object_that_is_only_read_may_be_rebound_under_another_name():
    @numba.extending.intrinsic
    def holder_at(_, like, address):
        def generate(context, builder, signature, values):
            made = context.make_helper(builder, like)
            made.meminfo = builder.inttoptr(values[1], made.meminfo.type)
            context.nrt.incref(builder, like, made._getvalue())
            return made._getvalue()

        return like(like, address), generate

    @njit
    def through_a_list(first, second, array, place):
        [second, second][place].v = array
        array[0] = 1
        first.v[0] = 2
        return array[0]

    @njit
    def through_an_address(first, address, array):
        holder_at(first, address).v = array
        array[0] = 1
        first.v[0] = 2
        return array[0]

    holder = Holder(np.zeros(1))
    assert through_a_list(holder, holder, np.zeros(1), 1) == 2
    holder = Holder(np.zeros(1))
    header = ctypes.c_int64.from_address(id(holder._meminfo) + object.__basicsize__).value
    assert through_an_address(holder, header, np.zeros(1)) == 2


def test_a_local_may_be_a_view_of_another_or_of_the_last_trips():
    def kernel(count, step):
        last = np.zeros(64)
        for trip in range(count):
            this = np.ones(64) if trip % step else last[:]
            shifted = this[1:]
            for i in range(63):
                shifted[i] += last[i]
            last = this
        return last

    compiled = njit(kernel)
    for step in (1, 2, 9):
        np.testing.assert_array_equal(compiled(4, step), kernel(4, step))
    assert separated(compiled) == {"new array 1", "new array 2"}


def test_a_local_may_be_put_in_a_list_or_an_object_and_taken_out_again():
    @njit
    def kernel(place):
        first, second = np.zeros(1), np.zeros(1)
        from_list, holder = [second, first][place], Holder(second)
        if place:
            holder.v = first
        first[0] = 1
        from_list[0] += 10
        holder.v[0] += 100
        return first[0]

    assert [kernel(0), kernel(1)] == [1, 111]


@pytest.mark.parametrize(
    ("name", "how"),
    [
        ("as_strided", lambda array: np.lib.stride_tricks.as_strided(array, (2,), (8,))),
        ("carray", lambda array: numba.carray(pointer_at(array.ctypes.data), 2)),
    ],
)
def test_a_view_that_reaches_outside_its_array_gets_no_promise(name, how):
    widen = numba.njit(how)

    @njit
    def kernel(first, second):
        wide = widen(first)
        second[0] = 1
        wide[1] = 2
        return second[0]

    base = np.zeros(2)
    assert kernel(base[:1], base[1:]) == 2
    assert f"{name} can make a view" in kernel.aliasing()


def test_the_guard_passes_over_fields_that_are_none_or_were_never_set():
    @numba.experimental.jitclass(
        {"inner": Inner.class_type.instance_type, "extra": numba.optional(numba.int64[:])}
    )
    class Unfinished:
        def __init__(self, extra):
            self.extra = extra

    @njit
    def kernel(p, array, is_set):
        array[0] = 1
        if is_set:
            p.inner.u[0] = 2
        if p.extra is not None:
            p.extra[0] = 3
        return array[0]

    array = np.zeros(1, np.int64)
    assert [kernel(Unfinished(each), array, False) for each in (None, array)] == [1, 3]
    assert separated(kernel) >= {"p.inner.u", "p.extra"}


def test_an_object_may_hold_itself():
    itself = numba.deferred_type()

    @numba.experimental.jitclass({"u": numba.int64[:], "next": numba.optional(itself)})
    class Link:
        def __init__(self, u):
            self.u, self.next = u, None

        def rebind(self, array):
            self.u = array

    itself.define(Link.class_type.instance_type)

    @njit
    def kernel(link, array):
        link.next.rebind(array)
        array[0] = 1
        link.u[0] = 2
        return array[0]

    link = Link(np.zeros(1, np.int64))
    link.next = link
    assert kernel(link, np.zeros(1, np.int64)) == 2
    assert "array" in separated(kernel)


def test_a_structref_may_have_a_field_of_its_own_type():
    structref = numba.experimental.structref

    @structref.register
    class RingType(numba.types.StructRef):
        def __init__(self):
            super().__init__([("u", numba.float64[::1])])
            self._fields += (("next", self),)

    ring_type = RingType()

    @numba.njit
    def make():
        ring = structref.new(ring_type)
        ring.u, ring.next = np.zeros(1), ring
        return ring

    @njit
    def kernel(ring, array):
        ring.next.next.u = array
        array[0] = 1
        ring.u[0] = 2
        return array[0]

    assert numba.njit(lambda: kernel(make(), np.zeros(1)))() == 2
    assert "array" in separated(kernel)


def test_a_new_array_may_take_the_place_of_a_field_that_was_freed():
    def kernel(q, spare):
        total = 0
        for trip in range(5):
            q.u[3] = trip
            total += q.u[4]
            q.u = spare
            new = np.full(64, trip + 7)
            total += new[3]
            q.u = new
        return total

    make = numba.njit(lambda: Inner(np.arange(64)))
    for checked in (False, True):
        compiled = njit(kernel, checked=checked)
        assert compiled(make(), np.arange(64)) == kernel(make(), np.arange(64))
        assert separated(compiled) >= {"q.u", "new array 1"}


def test_a_masked_load_is_followed():
    """LLVM makes these in the callees that it has vectorized."""

    @numba.extending.intrinsic
    def first_of(_, array):
        def generate(context, builder, _, values):
            data = context.make_array(array)(context, builder, values[0]).data
            lanes, mask = ir.VectorType(ir.DoubleType(), 2), ir.VectorType(ir.IntType(1), 2)
            type_ = ir.FunctionType(lanes, [data.type, mask, lanes])
            load = ir.Function(builder.module, type_, "llvm.masked.load.v2f64.p0")
            loaded = builder.call(load, [data, mask([1, 0]), lanes(None)])
            return builder.extract_element(loaded, ir.IntType(32)(0))

        return numba.float64(array), generate

    @njit
    def kernel(target, source):
        target[0] = 2
        return first_of(source)

    array = np.ones(1)
    assert [kernel(np.ones(1), array), kernel(array, array)] == [1, 2]
    assert separated(kernel) == {"target", "source"}


def test_a_callee_with_debug_information_leaves_numbas_code():
    callee = numba.njit(shift, debug=True, forceinline=True)
    kernel, target = njit(lambda target, source: callee(target, source, 1.0)), np.zeros(2)
    kernel(target, np.ones(2))
    assert target.tolist() == [3, 3]
    assert "compiled for a debugger" in kernel.aliasing()


def test_a_variant_that_llvm_rejects_leaves_numbas_code(monkeypatch):
    monkeypatch.setattr("slicewise.numba_support.payoff.finished", lambda *_: "not IR")
    kernel, target = njit(shift), np.zeros(2)
    kernel(target, np.ones(2))
    assert target.tolist() == [3, 3]
    assert "a variant could not be made: LLVM IR parsing error" in kernel.aliasing()


def test_the_guard_compares_each_of_many_arrays_with_each_written_one():
    @njit
    def kernel(targets, sources):
        before = sources[0][0] + sources[1][0] + sources[2][0]
        targets[0][0] += 1
        targets[1][0] += 1
        return sources[0][0] + sources[1][0] + sources[2][0] - before

    for target, source in itertools.product(range(2), range(3)):
        arrays = list(np.zeros((5, 1)))
        arrays[2 + source] = arrays[target]
        assert kernel(tuple(arrays[:2]), tuple(arrays[2:])) == 1
    assert len(kernel.aliasing().findings[0].pairs) == 7


def test_a_guarded_callee_in_a_loop_keeps_its_claims_to_one_call():
    @njit
    def step(target, source):
        target[0] = source[0] + 1

    def kernel(first, second):
        for i in range(first.size):
            step(first[i : i + 1], second[i : i + 1])

    for jit in (numba.njit, njit):
        values = np.zeros(65)
        jit(kernel)(values[1:], values[:-1])
        assert values.tolist() == list(range(65))


def test_the_checked_mode_names_an_access_outside_its_array():
    @njit(checked=True)
    def kernel(target, index):
        local = np.zeros(4)
        local[index[0]] = 1
        target[index[1]] = local.sum()

    base = np.zeros(8)
    kernel(base[:4], np.array([3, 3]))
    with pytest.raises(CheckError, match=r"the store `store double .* in target, but lies outside"):
        kernel(base[:4], np.array([3, 4]))
    kernel(base[:4], np.array([0, 0]))
    assert base.tolist() == [1, 0, 0, 1, 1, 0, 0, 0]


def test_the_body_of_a_parallel_loop_is_guarded_and_checked():
    @njit(parallel=True, checked=True)
    def kernel(p, count):
        total = 0
        for i in numba.prange(count):
            p.a[i] = p.b[i] * p.inner.gain
            total += p.b[i]
        return total

    base, ones = np.zeros(9, np.int64), np.ones(9, np.int64)
    p = Outer(base[:8], ones, Inner(ones))
    assert kernel(p, 8) == 8
    assert base.tolist() == [3] * 8 + [0]
    _, body = kernel.aliasing().findings
    assert body.is_prange_body and body.written and body.pairs
    with pytest.raises(CheckError, match="lies outside"):
        kernel(p, 9)
