"""The cost of calls that do next to nothing, through slicewise.jit and through jax.jit."""

import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import slicewise

ROUNDS, CALLS = 300, 10  # A short round often escapes the scheduler of a busy machine.


def increment(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf + 1, tree)


def microseconds(calls: list[Callable[[], Any]]) -> list[float]:
    """Taken in turns, so that noise falls on all alike."""
    rounds = [[timeit.timeit(call, number=CALLS) for call in calls] for _ in range(ROUNDS)]
    return [min(times) / CALLS * 1e6 for times in zip(*rounds, strict=True)]


def main() -> None:
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # Then no call needs waiting for.
    cases = {
        "one JAX array": (increment, jnp.ones(4)),
        "one NumPy array": (increment, np.ones(4, np.float32)),
        "a Python float": (increment, 1.0),
        "a typed key": (partial(jax.random.fold_in, data=1), jax.random.key(0)),
        "20 arrays in, one out": (sum, [jnp.ones(4) for _ in range(20)]),
        "20 arrays in and out": (increment, [jnp.ones(4) for _ in range(20)]),
        "90 arrays in and out": (increment, [jnp.ones(4) for _ in range(90)]),
    }
    print("Microseconds for jax.jit, then the time of slicewise.jit as a multiple of that")
    print(" " * 23, *(f"{name:>12}" for name in ("jax.jit", "default", "numpy=True", "in jax.jit")))
    for name, (function, argument) in cases.items():
        ours = slicewise.jit(function)
        jitted = jax.jit(function), ours, slicewise.jit(function, numpy=True), jax.jit(ours)
        theirs, *times = microseconds([partial(each, argument) for each in jitted])
        print(f"{name:24}{theirs:12.1f}", *(f"{time / theirs:12.2f}" for time in times))


if __name__ == "__main__":
    main()
