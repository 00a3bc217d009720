"""Functions of JAX's library that reach the rarer ops and custom calls."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import sparse
from jax.scipy import linalg
from support.against_jax import assert_same

import slicewise


def _assert_both_engines_agree_with_xla(function, *args):
    expected, ours = jax.jit(function)(*args), slicewise.jit(function, checked=True)
    assert_same(ours(*args), expected)
    interpreted = slicewise.interpret(ours.executable(*args).module, *args)
    assert_same(list(map(jnp.asarray, jax.tree.leaves(interpreted))), jax.tree.leaves(expected))


def _schur(a):
    """Each vector may have any phase, and versions of JAX differ in it."""
    form, vectors = lax.linalg.schur(a)
    return abs(form), abs(vectors), vectors @ form @ vectors.mT.conj()


DECOMPOSITIONS = {
    "schur": _schur,
    "schur without vectors": lambda a: abs(lax.linalg.schur(a, compute_schur_vectors=False)[0]),
    "hessenberg": lax.linalg.hessenberg,
    "tridiagonal": lax.linalg.tridiagonal,
    "pivoted qr": lambda a: linalg.qr(a[..., :3, :], pivoting=True),
}


@pytest.mark.parametrize("name", DECOMPOSITIONS)
@pytest.mark.parametrize(("shape", "dtype"), [((2, 4, 4), "f8"), ((4, 4), "c16"), ((1, 1), "f4")])
def test_a_decomposition_is_that_of_jax(name, shape, dtype):
    real, imaginary = np.random.default_rng(0).normal(size=(2, *shape))
    matrices = (real + 1j * imaginary if dtype == "c16" else real).astype(dtype)
    with jax.enable_x64(True):
        _assert_both_engines_agree_with_xla(DECOMPOSITIONS[name], matrices)


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.uint32, np.int64, np.uint64])
def test_mulhi_is_the_upper_half_of_the_product(dtype):
    limits = np.iinfo(dtype)
    x, y = np.random.default_rng(0).integers(limits.min, limits.max, (2, 200), dtype)
    x[:3], y[:3] = (limits.min, limits.max, limits.min), (limits.min, limits.max, limits.max)
    expected = [a * b >> limits.bits for a, b in zip(x.tolist(), y.tolist(), strict=True)]
    with jax.enable_x64(True):
        executable = slicewise.jit(lax.mulhi).executable(x, y)
    assert executable(x, y).tolist() == expected
    assert slicewise.interpret(executable.module, x, y).tolist() == expected


@pytest.mark.parametrize(("dtype", "width"), [("f4", ()), ("f4", (5,)), ("c8", (1,)), ("i4", (2,))])
def test_a_bcsr_matrix_multiplies_as_its_dense_form(dtype, width):
    dense = np.array([[0, 2, 0, 1], [0, 0, 0, 0], [3, 4, 5, 6]], dtype)
    matrix = sparse.BCSR.fromdense(dense, nse=8)  # Two entries are padding.
    right = np.arange(4 * np.prod(width, dtype=int)).reshape(4, *width).astype(dtype)

    def product(*parts):
        return sparse.BCSR(parts[:3], shape=dense.shape) @ parts[3]

    args = matrix.data, matrix.indices, matrix.indptr, right
    assert "cpu_csr_sparse_dense_ffi" in jax.jit(product).lower(*args).as_text()
    _assert_both_engines_agree_with_xla(product, *args)
    np.testing.assert_array_equal(slicewise.jit(product)(*args), dense @ right)


perturbed_solve = partial(lax.linalg.tridiagonal_solve, perturb_singular=True)


@pytest.mark.parametrize(("shape", "dtype"), [((2, 3, 9), "f8"), ((5,), "c16"), ((1,), "f4")])
def test_the_perturbed_solve_of_a_regular_matrix_is_that_of_jax(shape, dtype):
    real, imaginary = np.random.default_rng(1).normal(size=(2, 5, *shape))
    numbers = (real + 1j * imaginary if dtype == "c16" else real).astype(dtype)
    with jax.enable_x64(True):
        right = np.stack(numbers[3:], axis=-1)
        _assert_both_engines_agree_with_xla(perturbed_solve, *numbers[:3], right)


def test_the_perturbed_solve_of_a_singular_matrix_is_that_of_jax():
    below, diagonal, above = np.float32([[0, 1, 0], [1, 1, 2], [1, 0, 0]])
    right = np.float32([[1], [2], [3]])
    assert np.isfinite(slicewise.jit(perturbed_solve)(below, diagonal, above, right)).all()
    _assert_both_engines_agree_with_xla(perturbed_solve, below, diagonal, above, right)


def test_tridiagonal_eigenvectors_are_eigenvectors():
    diagonal, beside = np.float32([1, 2, 3, 4]), np.float32([2, 3, 4])
    solve = slicewise.jit(partial(linalg.eigh_tridiagonal, eigvals_only=False))
    values, vectors = solve(diagonal, beside)
    matrix = np.diag(diagonal) + np.diag(beside, 1) + np.diag(beside, -1)
    np.testing.assert_allclose(vectors * values @ vectors.T, matrix, atol=1e-4)


def test_a_sink_does_nothing():
    def f(x):
        lax.dce_sink(x * 3, prevent_mlir_dce=True)
        return x + 1

    assert "dce_sink" in jax.jit(f).lower(np.ones(2, np.float32)).as_text()
    _assert_both_engines_agree_with_xla(f, np.ones(2, np.float32))
