"""`threads` bounds BLAS and LAPACK too, and their work is shared among the call's threads."""

import ctypes
import threading

import numpy as np
import pytest
from support.handwritten import handwritten
from support.one_op import assert_same, program, sample

import slicewise
from slicewise.hlo.types import UNIT
from slicewise.passes.tuning import tuned
from slicewise.runtime import blas
from slicewise.runtime import program as programs
from slicewise.verification import check_plan


@pytest.fixture
def blas_threads():
    """Reads the library's count of threads, which is 3 to start with."""
    addresses = blas.thread_controls()
    if not all(addresses):
        pytest.skip("this BLAS has no known count of threads")
    get = ctypes.CFUNCTYPE(ctypes.c_int)(addresses[0])
    set_ = ctypes.CFUNCTYPE(None, ctypes.c_int)(addresses[1])
    before = get()
    set_(3)
    yield get
    set_(before)


@pytest.fixture
def calls(monkeypatch, blas_threads):
    """For each call of `dpotrf`, which is replaced, its thread and the library's count then."""
    seen = []
    spy = ctypes.CFUNCTYPE(None)(lambda: seen.append((threading.get_ident(), blas_threads())))
    address = ctypes.cast(spy, ctypes.c_void_p).value
    monkeypatch.setattr(programs, "routine_address", lambda _: address)
    yield seen


def factorize(shape, threads):
    matrices = np.ones(shape)
    slicewise.compile(program("r = cholesky(x0)", matrices), threads=threads)(matrices)


@pytest.mark.parametrize(
    ("side", "threads", "expected"), [(500, 1, 1), (500, 2, 2), (500, 8, 3), (100, 2, 1)]
)
def test_one_matrix_gets_the_threads_that_are_allowed_and_worth_it(
    calls, blas_threads, side, threads, expected
):
    with tuned(blocked_side=1000):
        factorize((side, side), threads)
    assert calls == [(threading.get_ident(), expected)]
    assert blas_threads() == 3


def test_a_batch_is_shared_among_the_threads_of_the_call(sharing, monkeypatch, blas_threads):
    calls, both_have_called = [], threading.Event()

    def spy():
        calls.append((threading.get_ident(), blas_threads()))
        if len(set(calls)) == 2:
            both_have_called.set()
        both_have_called.wait(30)

    routine = ctypes.CFUNCTYPE(None)(spy)
    address = ctypes.cast(routine, ctypes.c_void_p).value
    monkeypatch.setattr(programs, "routine_address", lambda _: address)
    with tuned(routine_tasks=4):
        factorize((7, 40, 40), threads=2)
    assert len(calls) == 7 and len(set(calls)) == 2
    assert {count for _, count in calls} == {1}
    assert blas_threads() == 3


def test_a_call_that_is_stopped_restores_the_count(blas_threads):
    exe = handwritten(
        "call void @slicewise_blas_threads(ptr %context, i64 1) ret i32 5",
        *([], UNIT, []),
        functions="declare void @slicewise_blas_threads(ptr, i64)\n",
        library_symbols=("dnrm2_",),
    )
    with pytest.raises(slicewise.Error, match="status 5"):
        exe()
    assert blas_threads() == 3


def test_a_shared_batch_has_the_bits_of_one_thread_and_a_sound_plan(sharing):
    jax = pytest.importorskip("jax")
    matrices = sample("f32", 101, 12, 12)
    text = jax.jit(lambda a: jax.numpy.linalg.svd(a)).lower(matrices).as_text("hlo")
    alone, shared = (slicewise.compile(text, threads=threads) for threads in (1, 3))
    check_plan(shared)
    u, s, vt = shared(matrices)
    assert_same(u * s[:, None] @ vt, matrices, 1e-4)
    for one, other in zip(alone(matrices), (u, s, vt), strict=True):
        np.testing.assert_array_equal(one, other)


@pytest.mark.parametrize("checked", [False, True])
@pytest.mark.parametrize(("left", "right"), [(2, 1), (1, 1), (2, 2), (1, 2)])
def test_a_product_in_uneven_tiles_and_rounds_is_right(sharing, left, right, checked):
    a, b = sample("c128", 3, 37, 41), sample("c128", 3, 41, 23, seed=1)
    arguments = a if left == 2 else a.mT, b if right == 1 else b.mT
    body = f"r = dot(x0, x1), lhs_batch_dims={{0}}, rhs_batch_dims={{0}}, lhs_contracting_dims={{{left}}}, rhs_contracting_dims={{{right}}}"
    with tuned(shared_product_work=1, product_tile=150, product_call_work=1500):
        exe = slicewise.compile(program(body, *arguments), threads=2, checked=checked)
    assert "zgemm_" in exe.llvm_ir and ("slicewise_parallel" in exe.llvm_ir) != checked
    check_plan(exe)
    assert_same(exe(*arguments), a @ b, 1e-13)
