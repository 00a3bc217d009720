"""Batches of independent loops run in tiles, and loops that only look like them keep their meaning."""

from dataclasses import replace

import numpy as np
import pytest
from support.exported import run_exported
from support.thresholds import thresholds

import slicewise
from slicewise import CheckError
from slicewise.passes.tuning import tuned
from slicewise.verification import check_lowered, check_plan

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax


def data(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0.1, 1, shape).astype(np.float32)


def compiled(function, *args, **options):
    """Its plan is checked, and its results are those of the interpreter."""
    text = jax.jit(function, keep_unused=True).lower(*args).as_text("hlo")
    with thresholds("tiled"), tuned(fewest_members=8, inner_members=8):
        executable = slicewise.compile(text, **options)
    check_plan(executable)
    results = executable(*args), slicewise.interpret(text, *args)
    for got, want in zip(*map(jax.tree.leaves, results), strict=True):
        np.testing.assert_allclose(got, want, 2e-5, 1e-6, strict=True)
    return executable


def obstacles(executable):
    return [each.obstacle.opcode for each in executable.lowered.verdicts if each.obstacle]


def tile_loops(executable):
    return [
        op.attrs for op in executable.lowered.fused.module.instructions() if "lanes" in op.attrs
    ]


@pytest.mark.parametrize(
    "part", [jnp.real, jnp.imag, jnp.abs, lambda z: (z == z.conj()).astype("f4")]
)
def test_each_lane_gets_its_own_part_of_a_complex_number_between_loops(part):
    def settled(y):
        return lax.fori_loop(0, 200, lambda _, y: 0.999 * y + 0.001 * y * y, y)

    def member(y):
        z = lax.complex(settled(y), y.round())
        return settled(part(z * z) / 4)

    assert tile_loops(compiled(jax.vmap(member), data(64)))[0]["lanes"] > 1


def pendulum(y, steps=20):
    return lax.fori_loop(0, steps, lambda _, y: y + 0.1 * jnp.stack([y[1], -jnp.sin(y[0])]), y)


def halvings(x):
    return lax.while_loop(lambda s: s[0] > 0.05, lambda s: (s[0] / 2, s[1] + 1), (x, 0))[1]


@pytest.mark.parametrize("members", [1, 2, 8, 13, 97])
@pytest.mark.parametrize("batched", [jax.vmap, lambda f: lambda x: lax.map(f, x)])
def test_any_size_of_batch(batched, members):
    executable = compiled(batched(lambda y: (pendulum(y), halvings(y[0]))), data(members, 2))
    assert bool(tile_loops(executable)) == (members >= 8)
    assert members < 8 or not obstacles(executable)


def filtered(readings, motion):
    def step(spread, reading):
        spread = motion @ spread @ motion.T + jnp.eye(len(motion))
        return spread / 4, jnp.linalg.solve(spread, reading)

    return lax.scan(step, jnp.diag(readings[0]), readings)[1]


def walk(x, table):
    def step(i, state):
        seen, key = state
        key, drawn = jax.random.split(key)
        at = jax.random.randint(drawn, (), 0, len(seen))
        return seen.at[at].add(table[(at + i) % len(table)] + jnp.sort(seen)[1]), key

    return lax.fori_loop(0, 4, step, (x, jax.random.key((100 * x[0]).astype(int))))[0]


def searched(x):
    def grown():
        """It never ends for the members that take the other arm."""
        return lax.while_loop(lambda y: y < 3, lambda y: y + (x - 0.5), x)

    return lax.cond(x > 0.6, grown, lambda: -x)


INDEPENDENT = {
    "small solves": (jax.vmap(filtered, (0, None)), data(19, 5, 2), data(2, 2)),
    "solves by a routine": (jax.vmap(filtered, (0, None)), data(19, 3, 6), data(6, 6) / 4),
    "random indices": (jax.vmap(walk, (0, None)), data(21, 5), data(30)),
    "sorts": (
        jax.vmap(
            lambda x: lax.fori_loop(
                0, 3, lambda _, x: jnp.sort(x * x[::-1]) + jnp.argsort(x) / 20, x
            )
        ),
        data(19, 20),
    ),
    "the last axis": (jax.vmap(pendulum, 1, 1), data(2, 50)),
    "a gradient": (jax.vmap(jax.grad(lambda y: pendulum(y)[0])), data(33, 2)),
    "a loop in an arm of a map": (lambda x: lax.map(searched, x), data(41)),
    "a scan backwards": (
        lambda x: lax.scan(lambda _, y: (None, pendulum(y)), None, x, reverse=True)[1],
        data(11, 2),
    ),
}


@pytest.mark.parametrize("name", INDEPENDENT)
def test_members_are_seen_to_be_independent(name):
    executable = compiled(*INDEPENDENT[name])
    assert not obstacles(executable)
    (loop,) = tile_loops(executable)
    assert loop["lanes"] > 1


def test_nested_batches_give_rows_to_threads_and_columns_to_lanes():
    inner, outer = tile_loops(compiled(jax.vmap(jax.vmap(halvings)), data(9, 70)))
    assert (outer["lanes"], outer["tasks"]) == (1, 9)
    assert inner["lanes"] > 1 and "tasks" not in inner


def test_a_batch_inside_a_loop_that_mixes_it_runs_in_tiles():
    def step(_, x):
        return jax.vmap(pendulum)(x) - x.mean(0) / 2

    executable = compiled(lambda x: lax.fori_loop(0, 3, step, x), data(40, 2))
    assert obstacles(executable) == ["reduce"] and len(tile_loops(executable)) == 1


def repeated(step):
    return lambda x: lax.fori_loop(0, 5, lambda _, x: step(x), x)


def ragged(step, result):
    def run(x):
        return result(
            *lax.while_loop(lambda s: (s[0] > 0.05).any(), lambda s: (step(s[0]), s[1] + 1), (x, 0))
        )

    return run


def halved(x):
    return jnp.where(x > 0.05, x / 2, x)


MIXING = {
    "a mean": ("reduce", repeated(lambda x: x - x.mean() / 2)),
    "a neighbour": ("concatenate", repeated(lambda x: x + jnp.concatenate([x[1:], x[:1]]) / 2)),
    "a shared histogram": ("scatter", repeated(lambda x: x.at[(3 * x).astype(int)].add(0.001))),
    "a vote": ("reduce", repeated(lambda x: jnp.where((x > 0.95).any(), x / 2, x + 0.3))),
    "a counter read afterwards": ("reduce", ragged(halved, lambda x, count: x + count)),
    "finished members that change": ("reduce", ragged(lambda x: x / 2, lambda x, _: x)),
}


@pytest.mark.parametrize("name", MIXING)
def test_a_loop_that_only_looks_independent_keeps_its_meaning(name):
    opcode, function = MIXING[name]
    executable = compiled(function, np.sort(data(100)))
    assert not tile_loops(executable)
    assert obstacles(executable) == [opcode]


def test_a_counter_that_nothing_reads_is_no_obstacle():
    assert tile_loops(compiled(ragged(halved, lambda x, _: x), np.sort(data(100))))


def first_steps(next_flags):
    """All members take another step as long as any of them has its flag."""

    def step(_, state):
        x, flags = state
        return jnp.where(flags.any(), x + 0.125, x / 2), next_flags(x, flags)

    return lambda x: lax.fori_loop(0, 12, step, (x, x < 0.5))[0]


def test_tiles_take_over_when_a_flag_has_died_out():
    x = np.sort(data(100))
    assert tile_loops(compiled(first_steps(lambda x, flags: flags & (x < 0.5)), x))
    assert obstacles(compiled(first_steps(lambda x, _: x < 0.25), x)) == ["reduce"]


@pytest.mark.parametrize("shift", [0, 1])
def test_a_finished_member_may_write_back_only_what_it_read_there(shift):
    def run(left, rows):
        def store(row, at, is_running):
            return row.at[at].set(
                jnp.where(is_running, at.astype(row.dtype), row[at - 1 if shift else at])
            )

        def step(state):
            left, rows = state
            return jnp.where(left > 0, left - 1, left), jax.vmap(store)(rows, left, left > 0)

        return lax.while_loop(lambda state: (state[0] > 0).any(), step, (left, rows))[1]

    executable = compiled(run, np.arange(40, dtype=np.int32) // 5, data(40, 8))
    assert obstacles(executable) == ["reduce"] * shift


def test_an_exported_library_runs_its_tiles(tmp_path):
    x = data(1009, 2)
    executable = compiled(jax.vmap(pendulum), x)
    with thresholds("tiled"):
        (got,) = run_exported(executable.module, tmp_path / "model.o", [x])
    np.testing.assert_allclose(got, executable(x), 1e-5, 1e-6)


def test_the_checker_finds_tiles_that_would_race():
    lowered = compiled(jax.vmap(jax.grad(lambda y: pendulum(y)[0])), data(300, 2)).lowered
    plan = lowered.assignment
    ((loop, part),) = plan.private.items()
    plan.private[loop] = replace(part, size=part.size // 2)
    with pytest.raises(CheckError, match="is not private to a thread"):
        check_lowered(lowered, "exact")
    plan.private[loop] = part
    plan.program.origins[loop].attrs["tasks"] += 1  # The last tile overlaps the one before it.
    with pytest.raises(CheckError, match="threads would race"):
        check_lowered(lowered, "exact")


def test_prints_stay_whole_and_in_order(capsys):
    b = slicewise.Builder()

    def step(i, x):
        b.print(i, message="trip")
        return x * 2

    module = b.build(b.for_loop(0, 3, step, b.parameter("x", "f32[64]")))
    slicewise.interpret(module, data(64))
    want = capsys.readouterr().out
    executable = slicewise.compile(module)
    executable(data(64))
    assert capsys.readouterr().out == want and obstacles(executable) == ["print"]


def test_bits_do_not_depend_on_threads():
    x, function = data(1009, 2), jax.vmap(lambda y: pendulum(y) * halvings(y[1]))
    executables = [compiled(function, x, threads=threads) for threads in (1, 2, 5)]
    assert all(each.assignment.private for each in executables)
    assert len({each(x).tobytes() for each in executables for _ in range(5)}) == 1


def test_a_gradient_keeps_the_steps_of_one_tile():
    gradient = jax.jit(jax.vmap(jax.grad(lambda y: pendulum(y, 200)[0])))
    texts = (gradient.lower(data(members, 2)).as_text("hlo") for members in (1024, 65536))
    few, many = (slicewise.compile(text, threads=2).assignment.arena.size for text in texts)
    assert few == many < 1024 * 200


def test_the_report_says_what_became_of_each_loop():
    def function(x):
        return lax.fori_loop(0, 3, lambda _, x: jax.vmap(pendulum)(x) - x.mean(0), x)

    text = str(compiled(function, data(40, 2)).explain(timing=False))
    assert "no; " in text and "combines all members" in text
    assert "yes; its 40 members run in tiles of" in text
