"""Time each ensemble on one thread and on two. Both cores have to be free."""

from __future__ import annotations

import timeit

import jax
from ensembles import WORKLOADS

import slicewise

ROUNDS = 100


def main() -> None:
    print(f"{'microseconds':22}{'1 thread':>10}{'2 threads':>10}{'ratio':>8}{'arena':>10}")
    for name, build in WORKLOADS.items():
        workload = build()
        executables = [
            slicewise.jit(workload.fn, threads=threads).executable(*workload.args)
            for threads in (1, 2)
        ]
        args = jax.tree.leaves(workload.args)
        rounds = [
            [min(timeit.repeat(lambda: each(*args), number=1, repeat=3)) for each in executables]  # noqa: B023
            for _ in range(ROUNDS)
        ]
        one, two = (1e6 * min(times) for times in zip(*rounds, strict=True))
        arena = executables[0].arena_bytes
        print(f"{name:22}{one:10.1f}{two:10.1f}{one / two:8.2f}{arena:10,}", flush=True)


if __name__ == "__main__":
    main()
