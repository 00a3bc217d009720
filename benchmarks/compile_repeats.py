"""The time to compile programs that repeat themselves, beside XLA's, as they grow."""

import argparse
import os
import time

import jax
import jax.numpy as jnp
import numpy as np

import slicewise


def layers(count):
    """The gradient of equal softmax layers."""

    def loss(weights, x):
        for w in weights:
            x = jax.nn.softmax(x @ w)
        return (x * x).sum()

    return jax.grad(loss), [np.eye(128, dtype="f")] * count, np.eye(64, 128, dtype="f")


def stencil(count):
    """Unrolled steps on 64 floats."""

    def smooth(x):
        for _ in range(count):
            x = (jnp.roll(x, 1) + jnp.roll(x, -1)) * 0.5
        return x

    return smooth, np.arange(64, dtype="f")


def seconds(program, count, clock):
    function, *args = program(count)
    lowered = jax.jit(function).lower(*args)
    text, times = lowered.as_text("hlo"), [clock()]
    ours = slicewise.compile(text)
    times.append(clock())
    theirs = lowered.compile()
    times.append(clock())
    results = ours(*jax.tree.leaves(args)), jax.tree.leaves(theirs(*args))
    np.testing.assert_allclose(*map(np.ravel, results), rtol=1e-3, atol=1e-6)
    return np.diff(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="processor time, for a busy machine")
    clock = time.process_time if parser.parse_args().cpu else time.perf_counter
    os.environ["SLICEWISE_CACHE"] = "off"
    seconds(layers, 1, clock)  # Starts both compilers.
    print(f"{'':16}{'slicewise':>10}{'xla':>10}{'ratio':>8}")
    for program, counts in ((layers, (3, 30)), (stencil, (40, 400, 4000))):
        for count in counts:
            ours, theirs = seconds(program, count, clock)
            name = f"{program.__name__}({count})"
            print(f"{name:16}{ours:8.2f} s{theirs:8.2f} s{theirs / ours:8.2f}", flush=True)


if __name__ == "__main__":
    main()
