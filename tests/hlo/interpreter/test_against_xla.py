from functools import partial

import numpy as np
import pytest
from support.programs import assert_same, flatten, generate

from slicewise.hlo.interpreter import interpret

jax = pytest.importorskip("jax")
linalg = jax.lax.linalg


def both(function, *args):
    with jax.enable_x64(True):
        jitted = jax.jit(function, keep_unused=True)
        want = [np.asarray(leaf) for leaf in jax.tree.leaves(jitted(*args))]
        return flatten(interpret(jitted.lower(*args).as_text("hlo"), *args)), want


@pytest.mark.parametrize("algorithm", jax.lax.RandomAlgorithm)
def test_random_bits_match_bit_for_bit(algorithm):
    cases = [((), "uint32"), ((3, 5), "uint8"), ((3, 4, 2), "uint16"), ((7,), "uint64")]

    def draw(key):
        return [jax.lax.rng_bit_generator(key, *case, algorithm=algorithm) for case in cases]

    assert_same(*both(draw, np.array([1, 2, 2**32 - 2, 2**32 - 1], np.uint32)))  # It carries.


def _factorizations(a, tall):
    packed, scales = jax.numpy.linalg.qr(tall, mode="raw")
    results = [
        linalg.lu(tall),
        linalg.cholesky(a @ a.conj().mT + 4 * np.eye(4, dtype=a.dtype)),
        linalg.eigh(a, lower=False),
        linalg.svd(tall),
        linalg.svd(tall.mT, full_matrices=False),
        linalg.svd(tall, compute_uv=False),
        linalg.qr(tall),
        linalg.eig(a),
        linalg.eig(a, compute_left_eigenvectors=False, compute_right_eigenvectors=False),
        linalg.triangular_solve(a, tall, left_side=True, transpose_a=True, conjugate_a=True),
        linalg.triangular_solve(a, tall.mT, lower=True, unit_diagonal=True),
        linalg.tridiagonal_solve(a[:, 0].at[:, 0].set(0), a[:, 1], a[:, 2].at[:, -1].set(0), tall),
        linalg.ormqr(packed.mT, scales, a, transpose=True),
        linalg.ormqr(packed.mT, scales, a, left=False),
    ]
    return results


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_lapack_calls_follow_jaxlibs_conventions(dtype):
    real, imaginary = np.random.default_rng(0).normal(size=(2, 2, 4, 7))
    data = (real + 1j * imaginary if "complex" in dtype else real).astype(dtype)
    got, want = both(_factorizations, data[..., :4], data[..., 4:])
    assert_same(got, want, slack=64)  # The products around the calls are summed in another order.


@pytest.mark.parametrize(
    "function", [linalg.cholesky, linalg.svd, partial(linalg.eig, compute_left_eigenvectors=False)]
)
def test_a_matrix_that_lapack_rejects_spares_the_rest_of_its_batch(function):
    a = np.array([[[-1, 0], [0, np.nan]], [[4, 0], [0, 9]]])
    assert_same(*both(function, a))


@pytest.mark.parametrize("seed", range(20))
def test_generated_programs_agree(seed):
    from support.xla import run_on_xla

    program = generate(seed, portable=True)
    got = tuple(flatten(interpret(program.module, *program.args)))
    program.check(got, run_on_xla(program.text, *program.args), slack=8, signed_zeros=False)
