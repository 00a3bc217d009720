"""Generated functions give the results of `numba.njit`, and pass in the checked mode."""

import os

import pytest

import slicewise

numba = pytest.importorskip("numba")

from support import numba_programs  # noqa: E402


@pytest.mark.parametrize("seed", range(int(os.environ.get("GENERATED_KERNELS", "2"))))
@numba_programs.always_separate()
def test_a_generated_function_gives_numbas_results(seed):
    function = numba_programs.function(seed)
    reference = numba.njit(function)
    kernels = slicewise.njit(function), slicewise.njit(function, checked=True)
    for sharing in ("separate", "equal", "overlapping"):
        for variation in range(12):
            expected = numba_programs.outcome(reference, variation, sharing)
            for kernel in kernels:
                got = numba_programs.outcome(kernel, variation, sharing)
                assert got == expected, f"{sharing} {variation}\n{numba_programs.source(seed)}"
    assert not kernels[1].aliasing().findings[0].refusal
