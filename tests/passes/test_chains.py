"""A large array inside a chain of ops is made and used a few rows at a time."""

import numpy as np
import pytest
from support.kernels import agreed, built, loop_bodies, whole

import slicewise
from slicewise.passes.tuning import tuned
from slicewise.verification import check_plan


def scores_and_values(b, q, k, v):
    scores = q @ k.T
    return (scores - scores.max(axis=1, keepdims=True)) @ v


def laplacian(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


def stencil_of_a_stencil(b, u):
    return u[2:-2, 2:-2] - laplacian(laplacian(u) / 4 / 2)


def pairs(b, x):
    apart = abs(x[:, None] - x[None, :]) / 2 / 2
    return (apart * apart.max(axis=1, keepdims=True)).sum(axis=1), apart.min(axis=1)


def both_ways(b, x):
    """The sums down the columns need every row."""
    apart = abs(x[:, None] - x[None, :]) / 2 / 2
    return apart.sum(axis=0), apart.sum(axis=1)


def tiled(function, *arrays, **options):
    with tuned(chained_from_caches=1e-3, chain_tile_caches=1e-3):
        executable = agreed(function, *arrays, **options)
    check_plan(executable)
    return executable


@pytest.mark.parametrize("checked", [False, True])
@pytest.mark.parametrize("rows", [256, 307])
def test_a_chain_runs_in_tiles_of_any_number_of_rows(rows, checked):
    cases = [
        (scores_and_values, whole(rows, 8), whole(150, 8), whole(150, 6)),
        (stencil_of_a_stencil, whole(rows, 50)),
        (pairs, whole(rows)),
    ]
    for case in cases:
        assert loop_bodies(tiled(*case, checked=checked))


def test_an_array_that_is_summed_both_ways_stays_whole():
    assert not loop_bodies(tiled(both_ways, whole(200)))


def test_the_windows_of_a_padded_image_are_not_stored():
    text = """main {
      x = f32[1,40,30,30] parameter(0)
      w = f32[3,40,3,3] parameter(1)
      ROOT y = f32[1,3,30,30] convolution(x, w), dim_labels=bf01_oi01->bf01,
        window={size=3x3 pad=2_2x2_2 rhs_dilate=2x2}
    }"""
    with tuned(chained_from_caches=1e-2, chain_tile_caches=1e-2):
        assert slicewise.compile(text).lowered.interface.arena_size < 2 * 40 * 30 * 30 * 4


def test_effects_keep_their_order_around_a_chain():
    def function(b, x):
        total = b.new_ref(b.zeros((200,), "f32"))
        total[...] = pairs(b, x)[0]
        after = total[...]
        total[...] = x
        return after, total[...]

    assert loop_bodies(tiled(function, whole(200)))


def test_attention_over_4096_tokens_needs_a_small_arena():
    def function(b, q, k, v):
        pair = {"lhs_batch_dims": [0], "rhs_batch_dims": [0], "lhs_contracting_dims": [2]}
        scores = b.op("dot", q, k, rhs_contracting_dims=[2], **pair)
        weights = b.exp(scores - scores.max(axis=2, keepdims=True))
        weights = weights / weights.sum(axis=2, keepdims=True)
        return b.op("dot", weights, v, rhs_contracting_dims=[1], **pair)

    module = built(function, *[np.empty((4, 4096, 64), np.float32)] * 3)
    assert slicewise.compile(module, threads=2).arena_bytes < 8 << 20
