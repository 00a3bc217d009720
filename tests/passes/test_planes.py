"""Points that are compared in pairs are read from planes, and give the same results."""

import numpy as np
import pytest
from support.kernels import agreed, nests, whole

from slicewise.loops.tree import Kind, loops_in
from slicewise.passes.tuning import tuned


def distances(b, x, y):
    apart = x[..., None, :] - y[..., None, :, :]
    return (apart * apart).sum(axis=-1)


def pull(b, x, y):
    return ((x[:, None] - y) * distances(b, x, y)[..., None]).sum(axis=1)


def has_planes(executable):
    return any(op.attrs.get("is_stored") for op in executable.lowered.fused.module.instructions())


@pytest.mark.parametrize(("points", "coordinates"), [(16, 8), (101, 3), (64, 2)])
def test_the_nearest_of_some_points_is_found_in_vectors(points, coordinates):
    x, y = whole(300, coordinates), whole(points, coordinates, seed=1)
    executable = agreed(lambda b, x, y: distances(b, x, y).min(axis=1), x, y)
    assert has_planes(executable)
    assert any(each.kind is Kind.VECTOR for each in loops_in(nests(executable)))


def test_a_batch_of_sets_has_planes_for_each():
    assert has_planes(agreed(distances, whole(3, 50, 3), whole(3, 40, 3, seed=1)))


def test_the_differences_keep_their_order_for_other_users_and_in_tiles():
    with tuned(chained_from_caches=0.01, chain_tile_caches=0.01):
        executable = agreed(pull, whole(90, 3, dtype=np.float64), whole(70, 3, dtype=np.float64))
    assert has_planes(executable)


def test_points_with_few_partners_are_not_copied():
    assert not has_planes(agreed(distances, whole(4, 3), whole(5000, 3)))
