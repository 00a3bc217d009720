"""A call has the same arithmetic whatever mode its threads are in, and leaves them as they were."""

import ctypes
import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import numpy as np
import pytest
from support.exported import run_exported

import slicewise
from slicewise.runtime import llvm
from slicewise.runtime.float_mode import SWAP
from slicewise.runtime.native.library import library

SIZE = 1 << 20  # Enough for threads.
SHRINK = f"main {{ x = f32[{SIZE}] parameter(0) ROOT y = multiply(x, x) }}"
SMALL = np.full(SIZE, 2.0**-70, np.float32)
DENORMAL_BITS = 1 << 9  # Of its square.


@cache
def swap_code():
    target = llvm.host_target()
    module = llvm.parse_ir(library().float_modes.swap_ir, target)
    return llvm.load(llvm.object_code(module, target), {}, [SWAP])


@contextmanager
def flushing():
    swap = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(swap_code()[SWAP])
    before = swap(library().float_modes.flushing)
    try:
        yield
    finally:
        swap(before)


def thread_flushes():
    return not (SMALL[:1] * SMALL[:1]).view(np.uint32)[0]


def bits(array):
    return set(np.unique(array.view(np.uint32)).tolist())


@pytest.mark.parametrize("threads", [1, 2])
def test_a_call_ignores_the_mode_that_it_and_its_new_workers_find(sharing, threads):
    keeps, flushes = (slicewise.compile(SHRINK, threads=threads, flush_denormals=f) for f in (False, True))  # fmt: skip

    def calls():
        with flushing():
            assert bits(keeps(SMALL)) == {DENORMAL_BITS}
            assert thread_flushes()
        assert bits(flushes(SMALL)) == {0}
        assert not thread_flushes()
        assert bits(keeps(SMALL)) == {DENORMAL_BITS}

    with ThreadPoolExecutor(1) as pool:  # A new thread starts new workers.
        pool.submit(calls).result()


def test_python_keeps_denormals_inside_a_program_that_flushes_them():
    text = """main {
      x = f32[] parameter(0)
      inside = f32[] external(x), target="look"
      ROOT y = multiply(inside, inside) }"""
    seen = []
    externals = {"look": lambda x: seen.append(thread_flushes()) or x}
    assert bits(slicewise.compile(text, externals=externals, flush_denormals=True)(SMALL[0])) == {0}
    assert seen == [False]


@pytest.mark.parametrize("size", [1, 8, 1000])
@pytest.mark.parametrize(("element", "dtype"), [("f32", np.float32), ("f64", np.float64)])
def test_a_flushed_denormal_is_zero_to_the_math_functions(element, dtype, size):
    text = f"""main {{
      x = {element}[{size}] parameter(0)
      log = log(x) rsqrt = rsqrt(x) root = cbrt(x) cube_root = divide(root, root)
      ROOT all = tuple(log, rsqrt, cube_root) }}"""
    x = np.full(size, np.finfo(dtype).tiny / 4, dtype)
    log, rsqrt, ratio = slicewise.compile(text, flush_denormals=True)(x)
    assert (rsqrt == np.inf).all()
    if size > 1:  # A lone scalar goes to the C library, which may look at the bits.
        assert (log == -np.inf).all() and np.isnan(ratio).all()


def test_the_option_is_checked_and_survives_pickling():
    with pytest.raises(slicewise.ArgumentError, match="flush_denormals must be True or False"):
        slicewise.compile(SHRINK, flush_denormals=1)
    copy = pickle.loads(pickle.dumps(slicewise.compile(SHRINK, flush_denormals=True)))
    assert copy.options.flush_denormals and bits(copy(SMALL)) == {0}


def test_an_exported_function_sets_its_mode_too(tmp_path):
    (flushed,) = run_exported(SHRINK, tmp_path / "flushes.o", [SMALL], flush_denormals=True)
    assert bits(flushed) == {0} and not thread_flushes()
    with flushing():
        (kept,) = run_exported(SHRINK, tmp_path / "keeps.o", [SMALL])
        assert thread_flushes()
    assert bits(kept) == {DENORMAL_BITS}


@pytest.mark.parametrize("opcode", ["exponential", "logistic"])
def test_an_exponential_that_underflows_is_flushed_too(opcode):
    text = f"main {{ x = f32[1000] parameter(0) ROOT y = {opcode}(x) }}"
    x = np.linspace(-100, -88, 1000, dtype=np.float32)
    assert slicewise.compile(text)(x).view(np.int32).all()
    assert not slicewise.compile(text, flush_denormals=True)(x).view(np.int32).any()
