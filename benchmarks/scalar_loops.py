"""Loops that branch and index on data, one number at a time, from six fields.

python benchmarks/compare.py benchmarks/scalar_loops.py
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from table import Call, Inputs, Table

WORKLOADS = Table()


@WORKLOADS.add("scalar")
def event_queue(make: Inputs) -> Call:
    """Operations research: each customer takes the first of 255 servers to be free, from a heap."""

    def serve(free_at: Array, customer: tuple[Array, Array]) -> tuple[Array, Array]:
        arrival, duration = customer
        start = jnp.maximum(free_at[0], arrival)

        def earlier_child(heap: Array, hole: Array) -> Array:
            return 2 * hole + 1 + (heap[2 * hole + 2] < heap[2 * hole + 1])

        def sinks(state: tuple[Array, Array]) -> Array:
            heap, hole = state
            return (hole < len(heap) // 2) & (heap[earlier_child(*state)] < start + duration)

        def sink(state: tuple[Array, Array]) -> tuple[Array, Array]:
            (heap, hole), child = state, earlier_child(*state)
            return heap.at[hole].set(heap[child]), child

        heap, hole = lax.while_loop(sinks, sink, (free_at, 0))
        return heap.at[hole].set(start + duration), start - arrival

    def waits(*customers: Array) -> Array:
        return lax.scan(serve, jnp.zeros(255), customers)[1]

    return waits, make.rng.exponential(1, 10_000).cumsum(), make.rng.exponential(250, 10_000)


@WORKLOADS.add("scalar")
def gillespie(make: Inputs) -> Call:
    """Chemistry: one of twelve reactions among eight species at each step."""

    def simulate(rates: Array, reactants: Array, changes: Array, draws: Array) -> Any:
        def react(state: tuple[Array, Array], draw: Array) -> tuple[Any, None]:
            counts, time = state
            totals = jnp.cumsum(rates * (1 + counts[reactants].prod(1)))
            chosen = jnp.searchsorted(totals, draw[0] * totals[-1])
            return (
                jnp.maximum(counts + changes[chosen], 0),
                time - jnp.log(draw[1]) / totals[-1],
            ), None

        return lax.scan(react, (jnp.full(8, 50, jnp.int32), 0.0), draws)[0]

    network = make.rng.random(12), make.integers(8, 12, 2), make.integers(3, 12, 8) - 1
    return simulate, *network, make.rng.random((10_000, 2))


@WORKLOADS.add("scalar")
def ising_sampler(make: Inputs) -> Call:
    """Statistical physics: Metropolis flips of one spin, with a key that is split at each step."""

    def flip(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        spins, (key, place, chance) = state[0], jax.random.split(state[1], 3)
        i, j = jax.random.randint(place, (2,), 0, side := len(spins))
        around = (
            spins[i - 1, j] + spins[(i + 1) % side, j] + spins[i, j - 1] + spins[i, (j + 1) % side]
        )
        accepts = jax.random.uniform(chance) < jnp.exp(-0.8 * spins[i, j] * around)
        return lax.cond(accepts, lambda x: x.at[i, j].multiply(-1), lambda x: x, spins), key

    def sample(spins: Array) -> Array:
        return lax.fori_loop(0, 5000, flip, (spins, jax.random.key(0)))[0]

    return sample, 2 * make.integers(2, 32, 32) - 1


@WORKLOADS.add("scalar")
def read_alignment(make: Inputs) -> Call:
    """Genomics: the edit distance of a short read from each place in a genome, row by row."""

    def distances(read: Array, genome: Array) -> Array:
        def next_row(row: Array, base: Array) -> tuple[Array, Array]:
            def cell(left: Array, given: tuple[Array, ...]) -> tuple[Array, Array]:
                diagonal, above, letter = given
                best = jnp.minimum(diagonal + (letter != base), jnp.minimum(above, left) + 1)
                return best, best

            last, cells = lax.scan(cell, jnp.int32(0), (row[:-1], row[1:], read))
            return row.at[1:].set(cells), last

        return lax.scan(next_row, jnp.arange(len(read) + 1, dtype=jnp.int32), genome)[1]

    return distances, make.integers(4, 36), make.integers(4, 5000)


@WORKLOADS.add("scalar")
def connected_parts(make: Inputs) -> Call:
    """Networks: union by size, with paths halved on the way to a root."""

    def root(parents: Array, node: Array) -> tuple[Array, Array]:
        def climb(state: tuple[Array, Array]) -> tuple[Array, Array]:
            parents, node = state
            return parents.at[node].set(above := parents[parents[node]]), above

        return lax.while_loop(lambda state: state[0][state[1]] != state[1], climb, (parents, node))

    def join(state: tuple[Array, Array], edge: Array) -> tuple[Any, None]:
        (parents, a), sizes = root(state[0], edge[0]), state[1]
        parents, b = root(parents, edge[1])
        small, large = jnp.where(sizes[a] < sizes[b], jnp.stack([a, b]), jnp.stack([b, a]))
        return (parents.at[small].set(large), sizes.at[large].add(sizes[small] * (a != b))), None

    def parts(edges: Array) -> Any:
        nodes = jnp.arange(10_000, dtype=jnp.int32)
        return lax.scan(join, (nodes, jnp.ones_like(nodes)), edges)[0]

    return parts, make.integers(10_000, 15_000, 2)


@WORKLOADS.add("scalar")
def cache_simulator(make: Inputs) -> Call:
    """Computer architecture: 64 sets of eight lines, of which the least recently used gives way."""

    def access(state: tuple[Array, ...], address: Array) -> tuple[Any, Array]:
        tags, used, now = state
        tag, set_ = jnp.divmod(address, 64)
        is_hit = (matches := tags[set_] == tag).any()
        way = lax.cond(is_hit, lambda: matches.argmax(), lambda: used[set_].argmin())
        return (tags.at[set_, way].set(tag), used.at[set_, way].set(now), now + 1), is_hit

    def hits(addresses: Array) -> Array:
        empty = jnp.full((64, 8), -1, jnp.int32)
        return lax.scan(access, (empty, empty, jnp.int32(0)), addresses)[1]

    return hits, (make.rng.zipf(1.1, 20_000) % 10**6).astype(np.int32)
