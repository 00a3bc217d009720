"""slicewise with Numba. This file does not import Numba; the modules beside it do."""

from __future__ import annotations

from functools import partial
from typing import Any

from slicewise.extras import require
from slicewise.hlo.errors import ArgumentError


def njit(*args: Any, checked: bool = False, **options: Any) -> Any:
    """`numba.njit`, with a second variant of the code for calls whose arrays do not overlap.

    Each call checks its arrays and picks a variant, so the results are those of `numba.njit`.
    `kernel.aliasing()` says what was done. With `checked`, each access confirms what is claimed
    of it, and a call in which one does not raises `CheckError`.
    """
    numba = require("numba", "numba")
    from slicewise.numba_support.guarded import CheckedCompiler, GuardedCompiler
    from slicewise.numba_support.report import aliasing

    if checked and options.get("cache"):
        raise ArgumentError(
            "checked=True cannot have cache=True: the cache may hold unchecked code"
        )

    def with_report(kernel: Any) -> Any:
        if numba.extending.is_jitted(kernel):  # It is not under NUMBA_DISABLE_JIT.
            kernel.aliasing = partial(aliasing, kernel)
        return kernel

    pipeline = CheckedCompiler if checked else GuardedCompiler
    made = numba.njit(*args, pipeline_class=pipeline, **options)
    if numba.extending.is_jitted(made) or made in args[:1]:
        return with_report(made)
    return lambda function: with_report(made(function))
