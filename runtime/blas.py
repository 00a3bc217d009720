"""BLAS and LAPACK, from the copies that SciPy carries."""

from __future__ import annotations

import ctypes
import importlib.machinery
import importlib.util
import os
import sys
from ctypes import byref
from functools import cache
from typing import Any

from slicewise.hlo.errors import UnsupportedError
from slicewise.runtime.capsules import capsule_pointer

# The functions that read and set the count of threads: in SciPy's wheels, and in other builds.
_THREAD_CONTROLS = (
    ("scipy_openblas_get_num_threads", "scipy_openblas_set_num_threads"),
    ("openblas_get_num_threads", "openblas_set_num_threads"),
    ("MKL_Get_Max_Threads", "MKL_Set_Num_Threads"),
    ("flexiblas_get_num_threads", "flexiblas_set_num_threads"),
)


def routine_address(symbol: str) -> int:
    """The routine with this Fortran name, such as "dgemm_"."""
    _confirm_integer_width()
    for extension in ("cython_blas", "cython_lapack"):
        capsule = _capsules(extension).get(symbol.removesuffix("_"))
        if capsule is not None:
            return capsule_pointer(capsule)
    raise UnsupportedError(f"this SciPy has no BLAS or LAPACK routine {symbol}")


@cache
def thread_controls() -> tuple[int, int]:
    """The addresses of those two functions, or zeros for a BLAS that has none."""
    linked = ctypes.CDLL(_spec("cython_blas").origin)  # It searches the libraries that it uses.
    for names in _THREAD_CONTROLS:
        if all(hasattr(linked, name) for name in names):
            get, set_ = (ctypes.cast(linked[name], ctypes.c_void_p).value or 0 for name in names)
            return get, set_
    return 0, 0


@cache
def _confirm_integer_width() -> None:
    """Copy a count of numbers that is 1 in 32 bits, and negative in 64."""
    count, step = ctypes.c_int64(1 - 2**32), ctypes.c_int64(1)
    source, target = ctypes.c_double(1), ctypes.c_double(0)
    signature = ctypes.PYFUNCTYPE(None, *[ctypes.c_void_p] * 5)
    copy = signature(capsule_pointer(_capsules("cython_blas")["dcopy"]))
    copy(byref(count), byref(source), byref(step), byref(target), byref(step))
    if target.value != source.value:
        raise UnsupportedError(
            "this SciPy's BLAS takes 64-bit integers, and slicewise passes 32-bit ones: "
            "install a SciPy that is built without ILP64, such as its usual wheel"
        )


@cache
def _capsules(extension: str) -> dict[str, Any]:
    name = f"scipy.linalg.{extension}"
    if "scipy.linalg" in sys.modules:
        return importlib.import_module(name).__pyx_capi__
    # Importing all of scipy.linalg takes ten times as long, and longer than most compilations.
    spec = _spec(extension)
    assert spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if "scipy.linalg" not in sys.modules:
        # It lists itself there, which would keep a later import from binding it in its package.
        sys.modules.pop(name, None)
    return module.__pyx_capi__


def _spec(extension: str) -> importlib.machinery.ModuleSpec:
    import scipy

    folders = [os.path.join(folder, "linalg") for folder in scipy.__path__]
    spec = importlib.machinery.PathFinder.find_spec(f"scipy.linalg.{extension}", folders)
    assert spec
    return spec
