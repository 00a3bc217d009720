"""The call path and the services, on handwritten IR."""

import gc
import pickle
import signal
import sys
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.handwritten import handwritten

from slicewise.emitter.interface import Argument, Constant, HostSite, Result
from slicewise.hlo.errors import ArgumentError, CheckError
from slicewise.hlo.types import (
    ELEMENT_TYPES,
    F32,
    F64,
    S32,
    S64,
    TOKEN,
    UNIT,
    ArrayType,
    TupleType,
)
from slicewise.runtime import caller, llvm
from slicewise.runtime.native.library import library
from slicewise.runtime.native.memory import POOL_BYTES
from slicewise.runtime.native.records import POOL_SLOTS

MATRIX = ArrayType(F32, (2, 3))
ADDRESS = ArrayType(S64)


def memcpy(target, source, size):
    return f"call void @llvm.memcpy.p0.p0.i64(ptr {target}, ptr {source}, i64 {size}, i1 0)\n"


def identity(type_):
    """Copies its argument to its result by way of the arena."""
    body = memcpy("%arena", "%t0", type_.bytes) + "fence seq_cst\n"
    body += memcpy("%t1", "%arena", type_.bytes) + "ret i32 0"
    table = [Argument("p0", 0, (), type_), Result(0, type_)]
    return handwritten(body, [type_], type_, table, arena_size=type_.bytes, work=type_.size)


def address_of(pointer, type_=MATRIX, **facts):
    body = f"store ptr {pointer}, ptr %t1\nret i32 0"
    table = [Argument("p0", 0, (), type_), Result(0, ADDRESS)]
    return handwritten(body, [type_], ADDRESS, table, **facts)


@pytest.fixture
def only_natively(monkeypatch):
    monkeypatch.setattr(caller, "check_arguments", lambda *_: pytest.fail("went to Python"))


def matrix():
    return np.arange(6, dtype=np.float32).reshape(2, 3)


def unaligned(array):
    shifted = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    shifted[...] = array
    return shifted


@pytest.mark.parametrize("element", ELEMENT_TYPES.values(), ids=str)
def test_a_scalar_of_every_type_comes_back_as_an_array_of_rank_0(element):
    scalar = element.dtype.type(1)
    for argument in (scalar, np.asarray(scalar)):
        result = identity(ArrayType(element))(argument)
        assert type(result) is np.ndarray
        assert (result.shape, result.dtype, result[()]) == ((), element.dtype, scalar)


@pytest.mark.parametrize(
    "make",
    [
        np.asfortranarray,
        unaligned,
        lambda array: np.repeat(array, 2, axis=1)[:, ::2],
        lambda array: array[::-1].copy()[::-1],
        lambda array: array.astype(">f4"),
        lambda array: array.astype(">f4").view(np.recarray),
        lambda array: np.asfortranarray(array).view(np.recarray),
    ],
)
def test_an_unusual_layout_gives_the_same_result(make):
    np.testing.assert_array_equal(identity(MATRIX)(make(matrix())), matrix(), strict=True)


def test_a_plain_call_runs_no_python_frame():
    exe, argument, frames = identity(MATRIX), matrix(), []
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame))
    try:
        exe(argument)
    finally:
        sys.setprofile(None)
    assert frames == []


def test_read_only_and_unpickled_arrays_are_used_where_they_are(only_natively):
    argument = pickle.loads(pickle.dumps(matrix()))
    argument.flags.writeable = False
    assert address_of("%t0")(argument) == argument.ctypes.data


def test_a_jax_array_is_used_where_it_is(only_natively):
    argument = pytest.importorskip("jax.numpy").asarray(matrix())
    assert address_of("%t0")(argument) == argument.unsafe_buffer_pointer()


def test_a_numpy_scalar_stays_on_the_native_path(only_natively):
    assert identity(ArrayType(F64))(np.float64(2.5)) == 2.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "expected 1 argument"),
        ((matrix(), matrix()), "got 2"),
        ((matrix().T.copy(),), r"argument 0 \(p0\): expected f32\[2,3\], got f32\[3,2\]"),
        ((matrix().ravel(),), r"got f32\[6\]"),
        ((matrix().view(np.int32),), r"got s32\[2,3\]"),
        ((matrix().view(np.int32).view(np.recarray),), r"got s32\[2,3\]"),
        ((np.float32(1),), r"got f32\[\]"),
        ((None,), "got None"),
    ],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises(ArgumentError, match=message):
        identity(MATRIX)(*arguments)


@pytest.mark.parametrize(
    ("name", "number"), [("f32", 0.1), ("f64", -0.1), ("s8", -128), ("u16", 65535), ("s64", -1)]
)
def test_a_python_number_stays_on_the_native_path(only_natively, name, number):
    element = ELEMENT_TYPES[name]
    assert identity(ArrayType(element))(number) == element.dtype.type(number)


def test_other_python_numbers_are_converted_or_refused_in_python():
    byte, word, real = (identity(ArrayType(ELEMENT_TYPES[name])) for name in ("u8", "u64", "f32"))
    assert (word(2**64 - 1), real(3), real(1e300)) == (2**64 - 1, 3, np.inf)
    for exe, number in [
        (byte, 256),
        (byte, -1),
        (byte, 1.0),
        (word, 2**64),
        (identity(MATRIX), 0.0),
    ]:
        with pytest.raises(ArgumentError):
            exe(number)


def test_a_keyword_argument_is_refused():
    with pytest.raises(ArgumentError, match="by position"):
        identity(MATRIX)(matrix(), p0=matrix())


def test_tuples_and_tokens_nest_in_parameters_and_results():
    parameter = TupleType((TOKEN, TupleType((MATRIX,))))
    result = TupleType((UNIT, TupleType((TOKEN, MATRIX))))
    table = [Result(1, MATRIX), Argument("p0", 0, (1, 0), MATRIX)]
    exe = handwritten(memcpy("%t0", "%t1", 24) + "ret i32 0", [parameter], result, table)
    empty, (token, copy) = exe((None, (matrix(),)))
    assert (empty, token, copy.tolist()) == ((), None, matrix().tolist())


def test_a_donated_array_is_viewed_as_a_result_of_another_type():
    table = [Argument("p0", 0, (), MATRIX, donated_to=0)]
    exe = handwritten("store i32 7, ptr %t0\nret i32 0", [MATRIX], ArrayType(S32, (6,)), table)
    argument = np.zeros((2, 3), np.float32)
    result = exe(argument)
    np.testing.assert_array_equal(result, np.int32([7, 0, 0, 0, 0, 0]), strict=True)
    assert np.shares_memory(result, argument)


def test_a_constant_is_not_the_literal_that_it_came_from():
    literal = matrix()
    table = [Constant(literal), Result(0, MATRIX)]
    exe = handwritten(memcpy("%t1", "%t0", 24) + "ret i32 0", [], MATRIX, table)
    literal[...] = 0
    np.testing.assert_array_equal(exe(), matrix())


def test_large_results_are_aligned_and_reuse_only_freed_memory():
    exe, argument = identity(ArrayType(F64, (50_000,))), np.arange(50_000.0)
    first, second = exe(argument), exe(-argument)
    address, view = first.ctypes.data, second[10:]
    assert address % 64 == 0
    del first, second
    assert exe(argument).ctypes.data == address
    assert view[0] == -10


def test_a_large_result_is_an_ordinary_array_that_can_be_resized():
    result = identity(ArrayType(F64, (1000,)))(np.arange(1000.0))
    result.resize(3000, refcheck=False)
    np.testing.assert_array_equal(result, [*range(1000), *[0] * 2000])
    assert np._core.multiarray.get_handler_name(np.empty(1000)) == "default_allocator"


@pytest.mark.parametrize(("size", "count"), [(4096, POOL_SLOTS + 9), (POOL_BYTES // 3 + 1, 5)])
def test_the_pool_of_free_blocks_is_bounded(size, count):
    type_ = ArrayType(ELEMENT_TYPES["u8"], (size,))
    exe = handwritten("ret i32 0", [], type_, [Result(0, type_)])
    results = [exe() for _ in range(count)]
    del results
    process = library().process
    assert 0 < process.pool_count <= POOL_SLOTS
    assert size <= process.pool_bytes <= POOL_BYTES


def test_the_arena_is_aligned_and_reused():
    exe = address_of("%arena", arena_size=100)
    first, second = exe(matrix()), exe(matrix())
    assert first == second
    assert first % 64 == 0


def test_concurrent_calls_do_not_share_an_arena():
    exe = identity(ArrayType(S32, (100_000,)))

    def is_always_right(number):
        argument = np.full(100_000, number, np.int32)
        return all((exe(argument) == number).all() for _ in range(100))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_always_right, range(4)))


def test_an_arena_that_cannot_be_had_names_its_size_and_tenants():
    exe = address_of("%arena", arena_size=10**18, largest_values=(("outer", 10**18),))
    with pytest.raises(MemoryError, match=r"1,000,000,000,000,000,000 bytes.*outer"):
        exe(matrix())


def test_a_result_that_cannot_be_had_is_a_memory_error():
    huge = ArrayType(F64, (10**17,))
    exe = handwritten(
        "ret i32 0", [], TupleType((MATRIX, huge)), [Result(0, MATRIX), Result(1, huge)]
    )
    with pytest.raises(MemoryError):
        exe()


def test_calls_leak_neither_references_nor_memory():
    exe, plain, strided = identity(MATRIX), matrix(), np.asfortranarray(matrix())
    exported = matrix().view(np.recarray)
    watched = (plain, strided, exported, F32.dtype)

    def traced_after_calls():
        for _ in range(500):
            exe(plain), exe(strided), exe(exported)
        gc.collect()
        return tracemalloc.get_traced_memory()[0], [sys.getrefcount(each) for each in watched]

    tracemalloc.start()
    try:
        (before, counts), (after, later_counts) = traced_after_calls(), traced_after_calls()
    finally:
        tracemalloc.stop()
    assert counts == later_counts
    assert after - before < 4000


def test_the_code_is_freed_with_its_executable():
    exe = identity(MATRIX)
    code = weakref.ref(exe._caller.program._code)
    gc.disable()
    try:
        del exe
        assert code() is None
    finally:
        gc.enable()


def test_a_linker_is_retired_and_its_programs_still_run(monkeypatch):
    monkeypatch.setattr(llvm, "_LIBRARIES_PER_LINKER", 2)
    early = identity(MATRIX)
    linker = weakref.ref(llvm._linker((next(llvm._LIBRARY_NUMBERS) - 1) // 2))
    identity(MATRIX), identity(MATRIX)
    assert linker() is None
    np.testing.assert_array_equal(early(matrix()), matrix())


def test_the_first_violation_is_raised_even_if_the_program_returns_0():
    body = (
        "call void @slicewise_violation(ptr %context, i64 1, i64 -8)\n"
        "call void @slicewise_violation(ptr %context, i64 0, i64 4)\nret i32 0"
    )
    exe = handwritten(body, [], UNIT, [], check_sites=("other", "sum in arena[0:64]"))
    with pytest.raises(CheckError, match=r"sum in arena\[0:64\], at byte offset -8"):
        exe()


def test_a_reentrant_call_gets_another_arena():
    arenas = []

    def reenter():
        if not arenas:
            arenas.append(None)
            arenas[0] = int(exe())

    site = HostSite("again", "external", {"target": "again", "signature": None}, (), UNIT)
    body = "store ptr %arena, ptr %t0\n%s = call i32 @slicewise_host(ptr %context, i64 0, ptr null)\nret i32 %s"
    exe = handwritten(
        body, [], ADDRESS, [Result(0, ADDRESS)], host_sites=(site,), externals={"again": reenter}
    )
    assert exe() != arenas[0]


def test_a_signal_stops_an_endless_loop():
    body = """br label %loop
    loop:
    %status = call i32 @slicewise_poll(ptr %context)
    %stop = icmp ne i32 %status, 0
    br i1 %stop, label %done, label %loop
    done:
    ret i32 %status"""
    exe = handwritten(body, [], UNIT, [], work=None)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    # The timer can only fire because the call has released the GIL.
    timer = threading.Timer(0.05, signal.raise_signal, [signal.SIGINT])
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            exe()
    finally:
        signal.signal(signal.SIGINT, previous)


def test_a_library_routine_is_found_by_its_fortran_name():
    vector = ArrayType(F64, (2,))
    body = """%n = alloca i32
    store i32 2, ptr %n
    %step = alloca i32
    store i32 1, ptr %step
    %norm = call double @dnrm2_(ptr %n, ptr %t0, ptr %step)
    store double %norm, ptr %t1
    ret i32 0"""
    exe = handwritten(
        body,
        [vector],
        ArrayType(F64),
        [Argument("p0", 0, (), vector), Result(0, ArrayType(F64))],
        functions="declare double @dnrm2_(ptr, ptr, ptr)\n",
        library_symbols=("dnrm2_",),
    )
    assert exe(np.array([3.0, 4.0])) == 5
