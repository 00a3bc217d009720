"""Look for cliffs: time single ops of seeded shapes, types and layouts against XLA.

    python benchmarks/shapes.py [--seed N] [--count N] [--kinds KIND ...] [--only CASE ...]

A case that takes XLA under 50 microseconds is passed over. A case is named by its kind and number,
such as `dots.7`, and depends only on those and the seed. Both compilers run in this process, so
`taskset -c 0` in front compares them on one thread. Ratios are XLA's time over slicewise's.
"""

import argparse
import itertools
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import geometric_mean
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from compare import ROUNDS, best_seconds, build, check, prepare_environment
from jax import Array, lax
from programs import Workload

SHORTEST_SECONDS = 50e-6
Shape = Sequence[int]
Case = tuple[Any, ...]  # A description, a function of arrays, then its arguments.


class Draw:
    def __init__(self, *seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def one(self, *choices: Any) -> Any:
        return choices[self.rng.integers(len(choices))]

    def size(self, least: float, most: float) -> int:
        """Uniform in its logarithm, and a power of two or a multiple of 16 half of the time."""
        size = math.exp(self.rng.uniform(math.log(least), math.log(max(least, most))))
        rounded = 2 ** round(math.log2(size)), 16 * round(size / 16)
        return self.one(round(size), round(size), *rounded) or round(size)

    def shape(self, rank: int, elements: int, least: int = 2) -> list[int]:
        """Sides with about this product."""
        shares = self.rng.dirichlet([1.5] * rank)
        sides = [max(least, elements**share) for share in shares]
        return [self.size(side, side) for side in sides]

    def shuffled(self, items: Sequence[Any]) -> list[Any]:
        return [items[at] for at in self.rng.permutation(len(items))]

    def array(self, shape: Shape, dtype: Any) -> np.ndarray:
        if np.dtype(dtype).kind in "iu":
            limit = min(np.iinfo(dtype).max, self.one(100, 10**9))
            return self.rng.integers(0, limit, shape).astype(dtype)
        values = self.rng.normal(0.25, 1, shape)  # With a mean, long sums do not cancel.
        if np.dtype(dtype).kind == "c":
            values = values + 1j * self.rng.normal(size=shape)
        return values.astype(dtype)


def dots(draw: Draw) -> Case:
    dtype, total = draw.one(
        *[("float32",) * 2] * 5,
        *[("float64",) * 2] * 3,
        *[(name, name) for name in ("int32", "complex64", "bfloat16")],
        *(("bfloat16", "float32"), ("float16", "float32"), ("int8", "int32")),
    )
    letters = draw.one("mnk", "mnk", "mnk", "bmnk", "bmnk", "mk", "bmk", "mnkl", "mpnk", "bmpnkl")
    work = draw.size(2e6, 3e8) if "n" in letters else draw.size(3e5, 6e6)
    left, right, result = (
        [each for each in letters if each in used] for used in ("bmpkl", "bkln", "bmpn")
    )
    while True:
        sides = dict(zip(letters, draw.shape(len(letters), work), strict=True))
        shapes = [[sides[each] for each in axes] for axes in (left, right, result)]
        if max(map(math.prod, shapes)) < 1e7:
            break
    left, right = (draw.one(axes, draw.shuffled(axes)) for axes in (left, right))
    formula = f"{''.join(left)},{''.join(right)}->{''.join(result)}"
    arrays = [draw.array([sides[each] for each in axes], dtype) for axes in (left, right)]
    return f"{formula} {total}", partial(jnp.einsum, formula, preferred_element_type=total), *arrays


def convolutions(draw: Draw) -> Case:
    space = draw.one("W", "HW", "HW", "HW", "DHW")
    rank, dtype = len(space), draw.one("float32", "float32", "float32", "float64")
    inputs, outputs = draw.one(1, 3, *(draw.size(4, 128),) * 4), draw.size(1, 128)
    groups = draw.one(1, 1, 1, 1, inputs, math.gcd(inputs, 4))
    outputs = groups * max(1, outputs // groups)
    taps = draw.one(*{1: (3, 5, 9, 31), 2: (1, 2, 3, 3, 3, 4, 5, 7), 3: (2, 3)}[rank])
    stride, spread, dilation = draw.one(*[(1, 1, 1)] * 3, (2, 1, 1), (1, 2, 1), (1, 1, 2))
    each_point = taps**rank * inputs // groups * outputs
    points = min(draw.size(2e6, 2e8) / each_point, 2e6 / max(inputs, outputs))
    batch = draw.size(1, min(32, points / 8**rank))
    side = max(2 * taps, round((points / batch) ** (1 / rank) * stride / spread))
    image, kernel = draw.one((f"N{space}C", f"{space}IO"), (f"NC{space}", f"OI{space}"))
    sides = {"N": batch, "C": inputs, "I": inputs // groups, "O": outputs}
    x = draw.array([sides.get(axis, side) for axis in image], dtype)
    w = draw.array([sides.get(axis, taps) for axis in kernel], dtype)
    padding = draw.one(0, taps // 2 * dilation, taps // 2 * dilation)

    def convolve(x: Array, w: Array) -> Array:
        steps = [[each] * rank for each in (stride, (padding, padding), spread, dilation)]
        return lax.conv_general_dilated(x, w, *steps, (image, kernel, image), groups)

    text = f"{image} stride={stride} pad={padding} dilation={spread},{dilation} groups={groups}"
    which = draw.one(None, None, None, 0, 1)
    if which is None:
        return text, convolve, x, w

    def gradient(x: Array, w: Array, seed: Array) -> Array:
        return jax.vjp(convolve, x, w)[1](seed)[which]

    seed = draw.array(jax.eval_shape(convolve, x, w).shape, dtype)
    return f"{('image', 'kernel')[which]} gradient {text}", gradient, x, w, seed


def reductions(draw: Draw) -> Case:
    name = draw.one("sum", "sum", "sum", "max", "min", "mean", "var", "argmax", "cumsum")
    types = ["float32", "float32", "float64"]
    types += [] if name in ("mean", "var") else ["int32"]
    types += [] if name == "cumsum" else ["bfloat16"]
    shape = draw.shape(draw.one(1, 2, 2, 3, 3, 4), draw.size(2e5, 6e6))
    axes = draw.shuffled(range(len(shape)))[: draw.one(1, 1, 2, 3)]
    axis = axes[0] if name in ("argmax", "cumsum") else tuple(sorted(axes))
    x = draw.array(shape, draw.one(*types))
    return f"{name} over {axis}", partial(getattr(jnp, name), axis=axis), x


def transposes(draw: Draw) -> Case:
    shape = draw.shape(draw.one(2, 2, 3, 3, 4, 5), draw.size(1e5, 6e6))
    order = draw.one(*list(itertools.permutations(range(len(shape))))[1:])
    dtype = draw.one("float32", "float32", "float64", "uint8", "bfloat16", "complex64")
    return f"to {order}", partial(jnp.transpose, axes=order), draw.array(shape, dtype)


def scatters(draw: Draw) -> Case:
    name = draw.one("add", "add", "add", "max", "set", "get", "get")
    row = draw.one([], [draw.size(2, 512)], [draw.size(2, 512)], draw.shape(2, draw.size(4, 256)))
    count = max(8, draw.size(5e4, 3e6) // math.prod(row))
    rows = draw.size(count, 2 * count) if name == "set" else draw.size(count / 100 + 2, 2 * count)
    # Which of two updates of one row stays is not defined, so `set` has none such.
    places = draw.rng.choice(rows, min(count, rows), False) if name == "set" else None
    places = draw.rng.integers(0, rows, count) if places is None else places
    places = draw.one(np.array, np.array, np.sort)(places).astype(np.int32)
    axis, dtype = draw.one(0, 0, 0, len(row)), draw.one("float32", "float32", "float64", "int32")
    shapes = [[*row[:axis], each, *row[axis:]] for each in (rows, len(places))]
    table, updates = (draw.array(shape, dtype) for shape in shapes)

    def apply(table: Array, places: Array, *updates: Array) -> Array:
        return getattr(table.at[(*[slice(None)] * axis, places)], name)(*updates)

    return f"{name} along {axis}", apply, table, places, *([] if name == "get" else [updates])


def ffts(draw: Draw) -> Case:
    name, axes = draw.one("fftn", "ifftn", "rfftn", "rfftn", "irfftn"), draw.one(1, 1, 1, 2, 2, 3)
    shape = draw.shape(axes + draw.one(0, 1, 1), draw.size(2e4, 1e6), least=4)
    first = draw.one(*[len(shape) - axes] * 3, 0)
    over = tuple(range(first, first + axes))
    dtype = draw.one(*("float32", "float64") if name == "rfftn" else ("complex64", "complex128"))
    if name == "irfftn":
        shape[over[-1]] = shape[over[-1]] // 2 + 1
    transform = partial(getattr(jnp.fft, name), axes=over)
    return f"{name} over {over}", transform, draw.array(shape, dtype)


def sorts(draw: Draw) -> Case:
    name = draw.one("sort", "sort", "argsort", "argsort", "pairs", "two keys", "top_k")
    shape = draw.shape(draw.one(1, 2, 2, 3), draw.size(5e3, 3e5))
    axis = -1 if name == "top_k" else draw.one(-1, -1, 0)
    keys = draw.array(shape, draw.one("float32", "float32", "float64", "int32", "int64", "uint8"))
    order = draw.one("random", "random", "random", "sorted", "nearly sorted", "reversed")
    if order != "random":
        keys = np.sort(keys, axis)
        keys = np.flip(keys, axis).copy() if order == "reversed" else keys
        if order == "nearly sorted":
            keys = np.where(draw.rng.random(shape) < 0.02, draw.array(shape, keys.dtype), keys)
    text = f"{name} along {axis}, {order}"
    if name == "top_k":
        count = min(shape[-1], draw.size(1, 200))
        return f"{text}, k={count}", partial(lax.top_k, k=count), keys
    if name in ("sort", "argsort"):
        return text, partial(getattr(jnp, name), axis=axis), keys
    sort = partial(lax.sort, dimension=axis, num_keys=1 if name == "pairs" else 2)
    return text, lambda *arrays: sort(arrays), keys, draw.array(shape, "float32")


KINDS: dict[str, Callable[[Draw], Case]] = {
    kind.__name__: kind
    for kind in (dots, convolutions, reductions, transposes, scatters, ffts, sorts)
}


def drawn(seed: int, case: str) -> Workload:
    """The workload of a case such as `dots.7`. Its name describes it."""
    kind, number = case.split(".")
    text, function, *arrays = KINDS[kind](Draw(seed, list(KINDS).index(kind), int(number)))
    types = " ".join(f"{each.dtype}{list(each.shape)}".replace(" ", "") for each in arrays)
    return Workload(f"{text}: {types}", kind, function, tuple(arrays))


def compare(seed: int, case: str, shortest: float) -> float | None:
    """Print the case's row and return its ratio: 0 if it fails, and None if it is too short."""
    workload = drawn(seed, case)
    theirs, _ = build("xla", workload)
    if best_seconds(theirs, 0.001) < shortest:
        return None
    try:
        ours, _ = build("exact", workload)
        check(ours(), workload)
    except Exception as error:
        print(f"{case:16} FAILED {workload.name}\n{type(error).__name__}: {error}", flush=True)
        return 0.0
    rounds = [[best_seconds(run, 0.002) for run in (theirs, ours)] for _ in range(ROUNDS)]
    xla, own = np.min(rounds, axis=0) * 1e6
    print(f"{case:16} {xla:9.0f} {own:9.0f} {xla / own:6.2f}  {workload.name}", flush=True)
    return xla / own


def long_enough(seed: int, kind: str) -> Iterator[tuple[str, float]]:
    for case in (f"{kind}.{number}" for number in itertools.count()):
        if (ratio := compare(seed, case, SHORTEST_SECONDS)) is not None:
            yield case, ratio


def summary(ratios: dict[str, float]) -> str:
    right = {case: ratio for case, ratio in ratios.items() if ratio}
    text = f"{len(right)} of {len(ratios)} correct"
    if not right:
        return text
    worst = min(right, key=right.__getitem__)
    return (
        f"{text}, mean {geometric_mean(right.values()):.2f}, worst {right[worst]:.2f} ({worst}),"
        f" {sum(ratio < 0.5 for ratio in right.values())} below 0.5,"
        f" {sum(ratio > 0.9 for ratio in right.values()) / len(ratios):.0%} above 0.9"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=300, help="shared evenly among the kinds")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--only", nargs="+", metavar="CASE", help="these cases, such as dots.7")
    options = parser.parse_args()
    prepare_environment()
    jax.config.update("jax_cpu_enable_async_dispatch", False)

    print(f"{'microseconds':16} {'xla':>9} {'slicewise':>9} {'ratio':>6}")
    if options.only:
        ratios = {case: compare(options.seed, case, 0) for case in options.only}
    else:
        streams = itertools.cycle([long_enough(options.seed, kind) for kind in options.kinds])
        ratios = dict(map(next, itertools.islice(streams, options.count)))
    for kind in KINDS:
        if found := {case: ratios[case] for case in ratios if case.startswith(kind)}:
            print(f"{kind}: {summary(found)}")
    print(f"all: {summary(ratios)}")
    return 0 if all(ratios.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
