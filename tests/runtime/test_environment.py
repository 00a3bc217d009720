"""What the runtime finds in the system around it."""

import ctypes
import ctypes.util
import math
import os
import re
import subprocess
import sys

import numpy as np
import pytest

import slicewise
from slicewise.hlo.errors import UnsupportedError
from slicewise.runtime import blas, system, threads
from slicewise.runtime.capsules import new_capsule
from slicewise.runtime.native import layouts, records


@pytest.mark.parametrize(
    ("membership", "files", "quota"),
    [
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("0::/", {"cpu.max": "250000 100000"}, 2.5),
        ("0::/a/b", {"a/b/cpu.max": "400000 100000", "a/cpu.max": "300000 100000"}, 3),
        ("0::/a", {}, math.inf),
        ("3:cpu,cpuacct:/a", {"cpu,cpuacct/cpu.cfs_quota_us": "200", "cpu,cpuacct/cpu.cfs_period_us": "100"}, 2),
        ("3:cpuacct,cpu:/a", {"cpu,cpuacct/a/cpu.cfs_quota_us": "300", "cpu,cpuacct/a/cpu.cfs_period_us": "100"}, 3),
        ("4:cpuset:/\n3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "100", "cpu/cpu.cfs_period_us": "100"}, 1),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, math.inf),
    ],
)  # fmt: skip
def test_the_quota_is_the_tightest_of_the_enclosing_groups(tmp_path, membership, files, quota):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert system.cpu_quota(tmp_path, tmp_path / "membership") == quota


@pytest.mark.parametrize(
    ("quota", "asked", "expected"),
    [
        (math.inf, "", 3),
        (2.5, "", 2),
        (0.5, "", 1),
        (math.inf, "1", 1),
        (math.inf, " 2,1", 2),
        (math.inf, "64", 3),
        *((math.inf, wrong, 3) for wrong in ("0", "-1", "two", "1.5", "²")),
    ],
)
def test_the_default_threads_respect_affinity_quota_and_omp_num_threads(
    monkeypatch, quota, asked, expected
):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 2, 5}, raising=False)
    monkeypatch.setattr(threads, "cpu_quota", lambda *_: quota)
    monkeypatch.setattr(threads, "cpus_before_binding", set)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    assert threads.default_threads() == expected


def output_of(script, **settings):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | settings
    return subprocess.check_output([sys.executable, "-c", script], text=True, env=environment)


@pytest.mark.skipif(not ctypes.util.find_library("gomp"), reason="needs GNU OpenMP")
def test_workers_are_not_tied_to_the_cpu_that_openmp_bound_their_caller_to():
    script = """
import ctypes, os
from support.handwritten import meeting
from slicewise.runtime import threads
count, cpus = threads.default_threads(), os.sched_getaffinity(0)
assert ctypes.CDLL("libgomp.so.1") and len(os.sched_getaffinity(0)) == 1
before = set(os.listdir("/proc/self/task"))
meeting(2)()
started = set(os.listdir("/proc/self/task")) - before
print(threads.default_threads() == count, any(os.sched_getaffinity(int(t)) == cpus for t in started))
"""
    assert output_of(script, OMP_PROC_BIND="true", OMP_PLACES="threads") == "True True\n"


def test_on_windows_the_analyses_work_and_compiling_says_that_it_does_not():
    script = """
import mmap, os, sys, time
import llvmlite.binding, logging, ml_dtypes, numpy, platformdirs, random, subprocess
for module, names in [
    (os, "register_at_fork fork sched_getaffinity sched_setaffinity RTLD_NOLOAD"),
    (mmap, "PROT_READ PROT_WRITE MAP_PRIVATE MAP_ANONYMOUS MADV_HUGEPAGE"),
    (time, "CLOCK_MONOTONIC"),
    (sys, "abiflags"),
]:
    for name in names.split():
        vars(module).pop(name, None)
sys.platform = "win32"
import slicewise
from llvmlite import ir
text = "main { x = f32[] parameter(0) ROOT y = add(x, x) }"
slicewise.AliasScopes(ir.Module(), [slicewise.Slice(slicewise.Allocation("a", 8), 0, 8)])
slicewise.analysis.AliasDb(slicewise.parse(text))
print(slicewise.interpret(text, 2.0))
for attempt in (slicewise.compile, lambda text: slicewise.export(text, "never.o")):
    try:
        attempt(text)
    except slicewise.UnsupportedError as error:
        print("not on Windows" in str(error))
"""
    assert output_of(script) == "4.0\nTrue\nTrue\n"


@pytest.mark.parametrize(
    ("record", "what"),
    [("PyFloat", "an object"), ("PyArray", "an array"), ("PyBuffer", "a buffer"), ("PyDataMemHandler", "an allocator")],
)  # fmt: skip
def test_a_layout_that_is_not_as_assumed_is_named(monkeypatch, record, what):
    layouts.confirm_layouts()
    classes = reversed(getattr(records, record).__mro__)
    fields = [field for each in classes for field in vars(each).get("_fields_", ())]
    shifted = type(record, (ctypes.Structure,), {"_fields_": [("new", ctypes.c_int64), *fields]})
    monkeypatch.setattr(records, record, shifted)
    with pytest.raises(UnsupportedError, match=f"NumPy {np.__version__}.*layout of {what}"):
        layouts.confirm_layouts()


def test_a_blas_with_wide_integers_is_refused(monkeypatch):
    integer, real = ctypes.POINTER(ctypes.c_int64), ctypes.POINTER(ctypes.c_double)

    @ctypes.CFUNCTYPE(None, integer, real, integer, real, integer)
    def dcopy(count, source, _, target, __):
        for position in range(count[0]):
            target[position] = source[position]

    capsule = new_capsule(ctypes.cast(dcopy, ctypes.c_void_p), None, None)
    monkeypatch.setattr(blas, "_capsules", lambda _: {"dcopy": capsule})
    blas._confirm_integer_width.cache_clear()
    with pytest.raises(UnsupportedError, match="64-bit integers"):
        blas.routine_address("dcopy_")


def test_the_version_is_a_release_number():
    assert re.fullmatch(r"\d+\.\d+\.\d+", slicewise.__version__)


def test_an_unknown_routine_is_named():
    with pytest.raises(UnsupportedError, match="dnothing_"):
        blas.routine_address("dnothing_")


def test_scipy_loads_only_for_a_routine_and_is_whole_afterwards():
    script = """
import sys
import slicewise.compiler
from slicewise.runtime.blas import routine_address
assert "scipy" not in sys.modules
assert routine_address("dgetrf_")
import scipy.linalg.cython_lapack, scipy.linalg.cython_blas
assert "dgetrf" in scipy.linalg.cython_lapack.__pyx_capi__
assert "dgemm" in scipy.linalg.cython_blas.__pyx_capi__
print(scipy.linalg.det([[2, 0], [0, 3]]))
"""
    assert output_of(script) == "6.0\n"
