"""Six more workloads, from other fields than those of programs.py.

They show whether the compiler's speed carries over to programs that it was not tuned on, so
time them, but do not tune on them. `viterbi_decoding` has been tuned on, and shows that no longer.

    python benchmarks/compare.py benchmarks/held_out.py

Importing this module enables 64-bit types in JAX.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from programs import Arrays, Workload, _f32, _f64

# Loops


def seir_calibration() -> Workload:
    """Differentiate the fit of a two-year epidemic in eight age groups to daily case counts."""
    rng = np.random.default_rng(101)
    groups, days, steps_per_day = 8, 730, 2

    def misfit(log_rates: Array, contacts: Array, population: Array, reported: Array) -> Array:
        transmission, onset, recovery, waning = jnp.exp(log_rates)
        dt = 1.0 / steps_per_day

        def step(state: Array, time: Array) -> tuple[Array, Array]:
            susceptible, exposed, infectious, recovered = state
            season = 1.0 + 0.2 * jnp.cos(2.0 * jnp.pi * time / 365.0)
            force = transmission * season * (contacts @ (infectious / population))
            infections = susceptible * (1.0 - jnp.exp(-dt * force))
            cases = dt * onset * exposed
            recoveries = dt * recovery * infectious
            lapses = dt * waning * recovered
            change = [
                lapses - infections,
                infections - cases,
                cases - recoveries,
                recoveries - lapses,
            ]
            return state + jnp.stack(change), cases.sum()

        seeded, nobody = 1e-3 * population, jnp.zeros_like(population)
        start = jnp.stack([population - seeded, nobody, seeded, nobody])
        _, cases = lax.scan(step, start, dt * jnp.arange(days * steps_per_day))
        daily = cases.reshape(days, steps_per_day).sum(axis=1)
        return jnp.mean((jnp.log1p(daily) - jnp.log1p(reported)) ** 2)

    ages = np.arange(groups)
    contacts = 0.4 + 2.0 * np.exp(-np.abs(ages[:, None] - ages))
    args = _f64(
        np.log([0.05, 0.25, 0.2, 0.01]),
        contacts,
        rng.uniform(5e4, 1.5e5, groups),
        rng.poisson(1500.0, days),
    )
    return Workload("seir_calibration", "loops", jax.value_and_grad(misfit), args)


def viterbi_decoding() -> Workload:
    """Find the likeliest path of a 12-state hidden Markov model through 3000 DNA bases."""
    rng = np.random.default_rng(102)
    states = 12

    def fn(initial: Array, transition: Array, emission: Array, bases: Array) -> Arrays:
        log_transition, log_emission = jnp.log(transition), jnp.log(emission)

        def forward(best: Array, base: Array) -> tuple[Array, Array]:
            scores = best[:, None] + log_transition
            return scores.max(axis=0) + log_emission[:, base], scores.argmax(axis=0)

        def backward(state: Array, pointers: Array) -> tuple[Array, Array]:
            return pointers[state], state

        start = jnp.log(initial) + log_emission[:, bases[0]]
        best, pointers = lax.scan(forward, start, bases[1:])
        first, rest = lax.scan(backward, best.argmax(), pointers, reverse=True)
        return jnp.concatenate([first[None], rest]), best.max()

    # Each base is tagged with its quality. With only four symbols, many paths would tie.
    symbols = 4 * 64
    transition = 0.5 * np.eye(states) + 0.5 * rng.dirichlet(np.ones(states), states)
    emission = rng.dirichlet(np.ones(symbols), states)
    model = _f64(rng.dirichlet(np.ones(states)), transition, emission)
    bases = rng.integers(0, symbols, 3000, dtype=np.int32)
    return Workload("viterbi_decoding", "loops", fn, (*model, bases))


def q_learning() -> Workload:
    """Learn to cross a windy 7x10 grid by 5000 steps of tabular Q-learning."""
    rng = np.random.default_rng(103)
    height, width, steps = 7, 10, 5000

    def fn(table: Array, wind: Array, coins: Array, random_actions: Array) -> Arrays:
        moves = jnp.array([[-1, 0], [1, 0], [0, -1], [0, 1]])
        start, goal = jnp.array([3, 0]), jnp.array([3, 7])

        def step(state: Arrays, chance: Arrays) -> tuple[Arrays, Array]:
            (table, position), (coin, random_action) = state, chance
            row, column = position
            action = jnp.where(coin < 0.1, random_action, jnp.argmax(table[row, column]))
            moved = (position + moves[action]).at[0].add(-wind[column])
            moved = jnp.clip(moved, 0, jnp.array([height - 1, width - 1]))
            done = jnp.all(moved == goal)
            future = jnp.where(done, 0.0, table[moved[0], moved[1]].max())
            error = -1.0 + 0.95 * future - table[row, column, action]
            table = table.at[row, column, action].add(0.4 * error)
            return (table, jnp.where(done, start, moved)), error

        (table, _), errors = lax.scan(step, (table, start), (coins, random_actions))
        return table, errors

    args = (
        rng.normal(0.0, 0.5, (height, width, 4)),
        np.array([0, 0, 0, 1, 1, 1, 2, 2, 1, 0]),
        rng.uniform(size=steps),
        rng.integers(0, 4, steps),
    )
    return Workload("q_learning", "loops", fn, args)


# Small


def peptide_forces() -> Workload:
    """Differentiate the bond, angle, torsion and pair energies of a chain of 12 atoms."""
    rng = np.random.default_rng(104)
    atoms = 12

    def energy(positions: Array, charges: Array, barriers: Array) -> Array:
        bonds = jnp.diff(positions, axis=0)
        lengths = jnp.linalg.norm(bonds, axis=1)
        directions = bonds / lengths[:, None]
        angles = jnp.arccos(-jnp.sum(directions[:-1] * directions[1:], axis=1))
        normals = jnp.cross(directions[:-1], directions[1:])
        torsions = jnp.arctan2(
            jnp.sum(jnp.cross(normals[:-1], normals[1:]) * directions[1:-1], axis=1),
            jnp.sum(normals[:-1] * normals[1:], axis=1),
        )
        first, second = np.triu_indices(atoms, k=4)
        distances = jnp.linalg.norm(positions[first] - positions[second], axis=1)
        attraction = (3.4 / distances) ** 6
        return (
            300.0 * jnp.sum((lengths - 1.5) ** 2)
            + 60.0 * jnp.sum((angles - 1.94) ** 2)
            + jnp.sum(barriers * (1.0 + jnp.cos(3.0 * torsions)))
            + 0.4 * jnp.sum(attraction**2 - attraction)
            + 332.0 * jnp.sum(charges[first] * charges[second] / distances)
        )

    turn = 1.75 * np.arange(atoms)
    helix = np.stack([0.8 * np.cos(turn), 0.8 * np.sin(turn), 0.9 * np.arange(atoms)], axis=1)
    args = _f64(
        helix + rng.normal(0.0, 0.05, helix.shape),
        rng.normal(0.0, 0.3, atoms),
        rng.uniform(0.1, 1.0, atoms - 3),
    )
    return Workload("peptide_forces", "small", jax.value_and_grad(energy), args)


# Arrays


def harris_corners() -> Workload:
    """Score the corners of a 480x640 colour image: grey, Sobel, Gaussian window, local maximum."""
    rng = np.random.default_rng(105)

    def correlate(image: Array, vertical: list[float], horizontal: list[float]) -> Array:
        height, width = image.shape
        padded = jnp.pad(image, len(vertical) // 2, mode="edge")
        rows = sum(weight * padded[i : i + height] for i, weight in enumerate(vertical))
        return sum(weight * rows[:, j : j + width] for j, weight in enumerate(horizontal))

    def fn(pixels: Array) -> Arrays:
        grey = pixels.astype(jnp.float32) @ jnp.array([0.299, 0.587, 0.114], jnp.float32) / 255.0
        dx = correlate(grey, [1.0, 2.0, 1.0], [-1.0, 0.0, 1.0])
        dy = correlate(grey, [-1.0, 0.0, 1.0], [1.0, 2.0, 1.0])
        window = [0.0625, 0.25, 0.375, 0.25, 0.0625]
        xx, xy, yy = (correlate(term, window, window) for term in (dx * dx, dx * dy, dy * dy))
        response = xx * yy - xy**2 - 0.04 * (xx + yy) ** 2
        return response, lax.reduce_window(response, -jnp.inf, lax.max, (3, 3), (1, 1), "SAME")

    tiles = np.kron(rng.uniform(20.0, 235.0, (30, 40, 3)), np.ones((16, 16, 1)))
    pixels = np.clip(tiles + rng.normal(0.0, 5.0, tiles.shape), 0, 255).astype(np.uint8)
    return Workload("harris_corners", "arrays", fn, (pixels,))


def kmeans() -> Workload:
    """Cluster 20,000 points in 8 dimensions around 16 centres, by five of Lloyd's iterations."""
    rng = np.random.default_rng(106)
    count, width, clusters = 20_000, 8, 16

    def fn(points: Array, centres: Array) -> Arrays:
        def distances_to(centres: Array) -> Array:
            return jnp.sum((points[:, None, :] - centres[None, :, :]) ** 2, axis=-1)

        def improve(_: int, centres: Array) -> Array:
            labels = jnp.argmin(distances_to(centres), axis=1)
            totals = jax.ops.segment_sum(points, labels, clusters)
            sizes = jnp.bincount(labels, length=clusters)
            return totals / jnp.maximum(sizes, 1)[:, None].astype(points.dtype)

        centres = lax.fori_loop(0, 5, improve, centres)
        distances = distances_to(centres)
        return centres, jnp.argmin(distances, axis=1), jnp.mean(distances.min(axis=1))

    truth = rng.normal(0.0, 5.0, (clusters, width))
    points = truth[rng.integers(0, clusters, count)] + rng.normal(0.0, 0.7, (count, width))
    args = _f32(points, truth + rng.normal(0.0, 0.5, truth.shape))
    return Workload("kmeans", "arrays", fn, args)


WORKLOADS: dict[str, Callable[[], Workload]] = {
    build.__name__: build
    for build in (
        seir_calibration,
        viterbi_decoding,
        q_learning,
        peptide_forces,
        harris_corners,
        kmeans,
    )
}
