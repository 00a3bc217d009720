"""Batches of small matrices across the lanes of vectors are as accurate as LAPACK's."""

from functools import partial

import jax
import numpy as np
import pytest
from jax.lax import linalg
from support.one_op import assert_same, sample

import slicewise
from slicewise.passes.tuning import tuned


def run(function, *arguments, **options):
    with jax.enable_x64():
        text = jax.jit(function).lower(*arguments).as_text("hlo")
    exe = slicewise.compile(text, **options)
    assert "slicewise_blas_threads" not in exe.llvm_ir
    return exe(*arguments)


def hard_matrices(element, height, width, symmetric=False):
    """With repeated, close, zero and graded singular values, and at both ends of the range."""
    rng, count = np.random.default_rng(0), min(height, width)
    info, steps = np.finfo(sample(element).dtype), np.arange(count)
    spectra = [steps * 0, steps**0, steps == 0, steps % 2, steps // 2 - 1, 0.01**steps]
    spectra += [1 + steps * info.eps, 1 + steps * info.eps**0.5, rng.normal(size=count)]
    matrices = [np.ones((height, width)), np.outer(np.arange(height), np.arange(width))]
    for spectrum in spectra:
        left, right = (np.linalg.qr(rng.normal(size=(n, count)))[0] for n in (height, width))
        matrices += [left * spectrum @ (left if symmetric else right).T]
        matrices += [np.eye(height, count) * spectrum @ np.eye(count, width)]
    with_a_zero_row = matrices[-2] * np.outer(np.arange(height) > 0, np.arange(width) >= symmetric)
    scales = 1, float(info.max) / 4096, float(info.tiny / info.eps)
    return np.array([x * s for x in (*matrices, with_a_zero_row) for s in scales], info.dtype)


def assert_small(errors, matrices, ulps):
    """Each member's errors are within so many epsilons of its own largest entry, times its side."""
    sizes = np.abs(matrices).max((1, 2)) * np.float64(max(matrices.shape[1:]))
    worst = np.abs(errors).reshape(len(errors), -1).max(1)
    assert (worst <= ulps * np.finfo(matrices.dtype).eps * sizes).all()


def assert_orthonormal(columns):
    products, side = columns.mT.astype(float) @ columns, columns.shape[1]
    assert (
        np.abs(products - np.eye(columns.shape[2])).max() <= 2 * side * np.finfo(columns.dtype).eps
    )


@pytest.mark.parametrize(
    ("element", "size", "lower"),
    [("f64", 3, True), ("f32", 1, True), ("f32", 16, False), ("f64", 7, False)],
)
def test_eigh_reads_one_triangle_and_decomposes_it(element, size, lower):
    a = hard_matrices(element, size, size, symmetric=True)
    a = np.tril(a) + np.tril(a, -1).mT
    given = np.where(np.tri(size, dtype=bool) if lower else np.tri(size, dtype=bool).T, a, np.nan)
    vectors, values = run(
        partial(linalg.eigh, lower=lower, symmetrize_input=False), given, checked=True
    )
    assert_orthonormal(vectors)
    assert_small(values - np.linalg.eigvalsh(a.astype(float)), a, 3)
    assert_small(a.astype(float) @ vectors - vectors * values[:, None], a, 3)


@pytest.mark.parametrize(
    ("element", "shape", "full"),
    [
        ("f64", (3, 3), True),
        ("f32", (9, 4), True),
        ("f32", (2, 30), False),
        ("f64", (1, 5), True),
        ("f32", (16, 16), False),
    ],
)
def test_svd_gives_orthonormal_vectors_whatever_the_rank(element, shape, full):
    def both(a):
        return *linalg.svd(a, full_matrices=full), linalg.svd(a, compute_uv=False)

    a, count = hard_matrices(element, *shape), min(shape)
    left, values, right, alone = run(both, a, checked=True)
    assert_orthonormal(left)
    assert_orthonormal(right.mT)
    assert_same(alone, values)
    assert_small(values - np.linalg.svdvals(a.astype(float)), a, 3)
    assert_small(left[..., :count].astype(float) * values[:, None] @ right[:, :count] - a, a, 3)


@pytest.mark.parametrize(
    ("element", "shape", "full"),
    [("f64", (4, 4), False), ("f32", (9, 3), True), ("f64", (2, 7), True)],
)
def test_qr_has_the_signs_of_lapack(element, shape, full):
    qr, hard = partial(linalg.qr, full_matrices=full), hard_matrices(element, *shape)
    plain = sample(element, 20, *shape)
    plain[:5] = np.triu(plain[:5])
    q, r = run(qr, a := np.concatenate([plain, hard]), checked=True)
    assert_orthonormal(q)
    assert_small(q.astype(float) @ r - a, a, 3)
    with jax.enable_x64():
        assert_same([q[:20], r[:20]], qr(plain), 100 * np.finfo(a.dtype).eps)


@pytest.mark.parametrize("function", [linalg.svd, linalg.eigh])
def test_a_matrix_that_is_not_finite_gives_nan_and_spares_its_neighbours(function):
    a = sample("f32", 50, 3, 3)
    spoiled = a.copy()
    spoiled[0, 1, 1], spoiled[37, 2, 0] = np.nan, np.inf
    with tuned(shared_routine_work=1):
        found = run(function, spoiled, threads=2)
    for result, wanted in zip(found, run(function, a, threads=1), strict=True):
        assert np.isnan(result[[0, 37]]).all()
        np.testing.assert_array_equal(*(np.delete(x, [0, 37], 0) for x in (result, wanted)))
