"""The time and the peak memory of a first call that closes over an array of 100 MB.

Each case runs in a process of its own, after a small function has started both compilers.
"""

import os
import resource
import subprocess
import sys
import time

ENGINES = ("jax", "slicewise")
TYPES = ("float32", "bfloat16", "bool")
BYTES = 100_000_000


def first_call(engine, dtype):
    import jax
    import jax.numpy as jnp
    import numpy as np

    import slicewise

    def lookup(table):
        return jit(lambda at: jnp.asarray(table)[at].sum())(np.arange(5)).block_until_ready()

    jit = {"jax": jax.jit, "slicewise": slicewise.jit}[engine]
    pattern = (np.arange(1000) % 3).astype(jnp.dtype(dtype))
    lookup(pattern)
    table = np.tile(pattern, BYTES // pattern.nbytes)
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    assert lookup(table) == pattern[:5].sum()
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    print(f"{time.process_time() - start:8.2f} s{grown / 1024:6.0f} MiB", end="")


def main():
    os.environ["SLICEWISE_CACHE"] = "off"
    print(f"{'':10}" + "".join(f"{engine:>20}" for engine in ENGINES))
    for dtype in TYPES:
        print(f"{dtype:10}", end="", flush=True)
        for engine in ENGINES:
            subprocess.run([sys.executable, __file__, engine, dtype], check=True)
        print()


if __name__ == "__main__":
    first_call(*sys.argv[1:]) if sys.argv[1:] else main()
