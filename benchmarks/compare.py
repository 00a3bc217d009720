"""Time slicewise beside its peers on the same workloads, in one run.

The `xla` column is XLA at its best: compiled ahead of time, with its arguments on the device, and
the fastest of its default settings, its whole-loop flag and each JAX named by --peer-python.
The last line gives geometric means of peer time over slicewise time. Results must match jax.jit:
integers exactly, and floats within 1e-10 (f64), 5e-5 (f32), 1e-2 (half types) or 1e-6 (f64 through
libraries) of the largest value.
"""

from __future__ import annotations

import argparse
import json
import os
import runpy
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

# With this threshold XLA compiles a whole loop as one kernel, which is often much faster.
WHOLE_LOOPS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=100000000"
OURS = ("exact", "local", "none")
ROUNDS = 3

Result = dict[str, Any]


def prepare_environment() -> None:
    """Compile afresh, and let SciPy's BLAS, which is not loaded yet, use its best kernels."""
    os.environ["SLICEWISE_CACHE"] = "off"
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)


def build(engine: str, workload: Any) -> tuple[Callable[[], Any], float]:
    """A function that runs the workload to completion, and the seconds it took to compile."""
    import jax

    args = workload.args
    if engine == "numba":
        from by_hand import BY_HAND

        by_hand = BY_HAND[workload.name]
        return lambda: by_hand(*args), 0.0
    through_jit = workload.kind == "libraries"  # Host callbacks do not survive in text.
    if engine != "xla":
        import slicewise
    start = time.perf_counter()
    if through_jit and engine != "xla":
        ours = slicewise.jit(workload.fn, alias=engine)
        ours.executable(*args)
        return lambda: jax.block_until_ready(ours(*args)), time.perf_counter() - start
    lowered = jax.jit(workload.fn, keep_unused=True).lower(*args)
    if engine == "xla":
        start = start if through_jit else time.perf_counter()  # Both sides trace, or neither.
        compiled = lowered.compile()
        seconds, on_device = time.perf_counter() - start, jax.device_put(args)
        return lambda: jax.block_until_ready(compiled(*on_device)), seconds
    text = lowered.as_text("hlo")
    start = time.perf_counter()
    executable = slicewise.compile(text, alias=engine)
    return lambda: executable(*args), time.perf_counter() - start


def check(result: Any, workload: Any) -> None:
    """Raise AssertionError unless the result is that of jax.jit."""
    import jax

    expected = jax.tree.leaves(jax.jit(workload.fn)(*workload.args))
    for got, want in zip(jax.tree.leaves(result), map(np.asarray, expected), strict=True):
        if want.dtype.kind in "biu":
            np.testing.assert_array_equal(got, want, strict=True)
        else:
            f64 = 1e-6 if workload.kind in ("libraries", "ill-conditioned") else 1e-10
            rtol = {16: 1e-2, 32: 5e-5, 64: f64}[jax.numpy.finfo(want.dtype).bits]
            np.testing.assert_equal((got.dtype, got.shape), (want.dtype, want.shape))
            got, want = (np.asarray(each, np.complex128) for each in (got, want))
            np.testing.assert_allclose(got, want, rtol, rtol * np.abs(want).max())


def best_seconds(run: Callable[[], Any], batch_seconds: float = 0.01) -> float:
    number = max(1, int(batch_seconds / timeit.timeit(run, number=1)))
    return min(timeit.repeat(run, number=number, repeat=5)) / number


def mean_seconds(run: Callable[[], Any], seconds: float = 0.5) -> float:
    """On a busy machine the best time only shows a lucky moment."""
    number = max(1, int(seconds / timeit.timeit(run, number=1)))
    return timeit.timeit(run, number=number) / number


def serve(engine: str, programs: Path, timer: Callable[[Callable[[], Any]], float]) -> None:
    """The worker: answer each workload name on standard input with one timing."""
    import jax

    jax.config.update("jax_cpu_enable_async_dispatch", False)
    workloads = runpy.run_path(str(programs))["WORKLOADS"]
    answers, sys.stdout = sys.stdout, sys.stderr
    print(json.dumps(list(workloads)), file=answers, flush=True)
    built = None
    for name in map(str.strip, sys.stdin):
        try:
            if built != name:
                workload = workloads[name]()
                run, compile_s = build(engine, workload)
                check(run(), workload)
                built = name
            seconds = timer(run)
            result: Result = {"kind": workload.kind, "seconds": seconds, "compile_s": compile_s}
        except Exception as error:
            result = {"error": " ".join(f"{type(error).__name__}: {error}".split())[:160]}
        print(json.dumps(result), file=answers, flush=True)


class Worker:
    """One engine in a process of its own, since XLA reads its flags only once."""

    def __init__(self, engine: str, programs: Path, python: str, flags: str = "") -> None:
        self.command = [python, __file__, str(programs), "--serve", engine]
        self.command += ["--mean"] * ("--mean" in sys.argv)
        self.environment = os.environ | {"XLA_FLAGS": flags}
        self.start()

    def start(self) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            self.command, stdin=pipe, stdout=pipe, text=True, env=self.environment
        )
        self.names = json.loads(self.process.stdout.readline() or "[]")

    def measure(self, name: str) -> Result:
        if name not in self.names:
            return {"error": "the worker did not start"}
        print(name, file=self.process.stdin, flush=True)
        if line := self.process.stdout.readline():
            return json.loads(line)
        code = self.process.wait()
        self.start()
        return {"error": f"crashed with exit code {code}"}


def fastest(results: Sequence[Result]) -> Result:
    return min(results, key=lambda result: result.get("seconds", float("inf")))


def measure(workers: dict[str, list[Worker]], name: str) -> dict[str, Result]:
    """Each column's best result, taken in turns so that noise falls on all alike."""
    results: dict[str, list[Result]] = {column: [] for column in workers}
    for _ in range(ROUNDS):
        for column, group in workers.items():
            results[column] += [worker.measure(name) for worker in group]
    return {column: fastest(found) for column, found in results.items()}


def summarize(rows: dict[str, dict[str, Result]]) -> str:
    """Geometric means of peer time over ours: above 1, slicewise is faster."""
    good = [row for row in rows.values() if "seconds" in row.get("exact", {})]
    parts = [f"{len(good)} of {len(rows)} correct"]
    for column in ("xla", "numba", "local", "none"):
        by_kind: dict[str, list[float]] = {}
        for row in good:
            if "seconds" in row.get(column, {}):
                ratio = row[column]["seconds"] / row["exact"]["seconds"]
                by_kind.setdefault(row["exact"]["kind"], []).append(ratio)
        if ratios := [ratio for group in by_kind.values() for ratio in group]:
            kinds = " ".join(f"{kind} {geometric_mean(r):.2f}" for kind, r in by_kind.items())
            parts.append(
                f"{column} {geometric_mean(ratios):.2f} ({kinds}, worst {min(ratios):.2f})"
            )
    if timed := [row for row in good if "compile_s" in row["xla"]]:
        ratios = [row["xla"]["compile_s"] / row["exact"]["compile_s"] for row in timed]
        parts.append(f"compile {geometric_mean(ratios):.2f}")
    return "; ".join(parts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "programs", nargs="?", type=Path, default=Path(__file__).with_name("programs.py")
    )
    parser.add_argument("--only", default="", metavar="SUBSTRING")
    parser.add_argument("--alias", nargs="*", choices=OURS, default=["exact"])
    parser.add_argument("--numba", action="store_true", help="also time by_hand.py")
    parser.add_argument("--peer-python", action="append", default=[], help="has another JAX")
    parser.add_argument("--json", type=Path, help="write every result here")
    parser.add_argument("--mean", action="store_true", help="a round's mean time, not its best")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve(options.serve, options.programs, mean_seconds if options.mean else best_seconds)
        return 0

    prepare_environment()
    pythons = [sys.executable, *options.peer_python]
    workers = {
        "xla": [Worker("xla", options.programs, p, f) for p in pythons for f in ("", WHOLE_LOOPS)]
    }
    for engine in ["numba"] * options.numba + options.alias:
        workers[engine] = [Worker(engine, options.programs, sys.executable)]
    print(f"{'microseconds':22}", *(f"{column:>10}" for column in workers))
    rows = {}
    for name in (name for name in workers["xla"][0].names if options.only in name):
        row = rows[name] = measure(workers, name)
        cells = [
            f"{r['seconds'] * 1e6:10.1f}" if "seconds" in r else f"{'-':>10}" for r in row.values()
        ]
        errors = [f"{c}: {r['error']}" for c, r in row.items() if "error" in r and c != "numba"]
        print(f"{name:22}", *cells, *errors, flush=True)
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1), encoding="utf-8")
    print(summarize(rows))
    failed = any("error" in row[engine] for row in rows.values() for engine in options.alias)
    return 1 if failed or not rows else 0


if __name__ == "__main__":
    sys.exit(main())
