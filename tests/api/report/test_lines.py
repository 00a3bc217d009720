"""The report as a line profiler. In each program, the line that is marked is by far the costliest."""

import inspect
import json
import re
import sysconfig
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import slicewise
from slicewise.cli import main

EXAMPLES = Path(__file__).parents[3] / "examples"
RANDOM = np.random.default_rng(0)
W, H = RANDOM.normal(size=(256, 256)).astype("f4") / 16, np.ones(256, "f4")
LONG = RANDOM.normal(size=1 << 16).astype("f4")


@pytest.fixture(autouse=True)
def few_rounds(monkeypatch):
    monkeypatch.setattr("slicewise.report.ROUNDS", 1)
    monkeypatch.setattr("slicewise.report.sampling.WANTED_SAMPLES", 500)


def marked_line(function):
    lines, first = inspect.getsourcelines(function)
    (offset,) = [at for at, line in enumerate(lines) if line.endswith("# costly\n")]
    return f"test_lines.py:{first + offset}"


def assert_blamed(function, *args):
    report = slicewise.jit(function, threads=1).explain(*args)
    assert report.text().split()[0].endswith(marked_line(function))
    facts = json.loads(report.json())
    assert facts["profile"]["is_measured"] and facts["profile"]["lines"][0]["share"] > 0.5
    assert facts["advice"] and all(".py:" in each["source"] for each in facts["advice"])
    return facts


def test_a_fused_product_is_blamed_and_not_the_last_op_of_its_kernel():
    def recur(w, h):
        def step(h, _):
            mixed = w @ h  # costly
            h = jnp.tanh(mixed)
            h = h * 0.9
            return h, None

        return lax.scan(step, h, length=50)[0]

    facts = assert_blamed(recur, W, H)
    assert sum(line["share"] for line in facts["profile"]["lines"]) == pytest.approx(1)
    own, *others = facts["times"]["modes"].values()
    assert all(each["ratio"] == each["seconds"] / own["seconds"] for each in others)


def with_sort(x, small):
    first = jnp.sort(small)
    ordered = jnp.sort(x)  # costly
    return ordered[:4] + first[:4]


def with_cumsum(x, small):
    totals = jnp.cumsum(x)  # costly
    return totals, small * 2


def with_solve(x, small):
    solution = jnp.linalg.solve(x.reshape(256, 256), small)  # costly
    return solution * 2


@pytest.mark.parametrize("function", [with_sort, with_cumsum, with_solve])
def test_an_op_inside_a_function_of_jax_has_the_line_that_called_it(function):
    assert_blamed(function, LONG, H)


def test_the_many_kernels_of_a_python_loop_add_up_to_its_line():
    def layers(x, w):
        x = x + 1
        for _ in range(40):
            x = jnp.tanh(x @ w)  # costly
        return x[0]

    facts = assert_blamed(layers, H[:64], W[:64, :64])
    assert facts["profile"]["lines"][0]["share"] > 0.9


def test_a_layer_of_a_library_counts_for_the_line_that_calls_it():
    layer = eqx.nn.Linear(256, 256, key=jax.random.key(0))

    def recur(layer, h):
        def step(h, _):
            mixed = layer(h)  # costly
            return jnp.abs(mixed), None

        return lax.scan(step, h, length=50)[0]

    line = assert_blamed(recur, layer, H)["profile"]["lines"][0]
    if not eqx.__file__.startswith(
        sysconfig.get_path("stdlib")
    ):  # JAX drops all frames from there.
        assert line["library_lines"][0]["source"].startswith("equinox/nn/_linear.py:")


def test_each_call_of_a_shared_function_keeps_its_own_line_and_untimed_shares_are_estimates():
    def twice(a, b):
        once = jnp.sort(a)
        return once, lax.scan(lambda b, _: (jnp.sort(-b), None), b, length=20)[0]  # costly

    text = slicewise.jit(twice).explain(LONG, LONG, timing=False).text()
    assert re.match(rf"\S*{marked_line(twice)} takes an estimated 9\d%", text)


def test_what_a_gradient_saves_counts_for_the_line_that_computed_it():
    def loss(x):
        def step(x, _):
            y = jnp.exp(x)  # costly
            return y[::-1] - 1.5, None  # Mixing the elements keeps it from running in tiles.

        return lax.scan(step, x, length=100)[0].sum()

    report = slicewise.jit(jax.grad(loss)).explain(LONG[:1024], timing=False)
    line = max(json.loads(report.json())["profile"]["lines"], key=lambda each: each["peak_bytes"])
    assert line["source"].endswith(marked_line(loss)) and line["peak_bytes"] >= 100 * 4096


def test_the_lines_of_an_ensemble_keep_their_shares_and_its_kernels_say_their_lanes():
    def settle(x):
        def step(_, x):
            y = jnp.exp(-x)  # costly
            return 0.5 * y

        return lax.fori_loop(0, 200, step, x)

    report = slicewise.jit(jax.vmap(settle)).explain(LONG, timing=False)
    facts = json.loads(report.json())
    line = facts["profile"]["lines"][0]
    assert line["source"].endswith(marked_line(settle))
    assert facts["steps"][line["steps"][0]["step"]]["lanes"] > 1
    assert [loop["is_over_tiles"] for loop in facts["memory"]["loops"]] == [True, False]
    assert "is a batch of independent loops: its 65,536 members" in report.html()


def test_a_file_of_hlo_is_its_own_source_and_made_names_are_not_the_users(capsys):
    file = EXAMPLES / "stencil.hlo"
    assert main(["explain", str(file), "--no-timing", "--format", "json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    written, module = file.read_text().split("\n"), slicewise.parse(file.read_text())
    for line in facts["profile"]["lines"]:
        assert written[int(line["source"].split("stencil.hlo:")[1]) - 1].strip() == line["text"]
    types = {op.name: str(op.type) for op in module.instructions()}
    named = [value for value in facts["memory"]["values"] if value["name"] in types]
    assert named and all(value["type"] == types[value["name"]] for value in named)


def test_only_python_files_are_quoted(tmp_path):
    for name in ("notes.txt", "model.py"):
        (tmp_path / name).write_text(f"the words of {name}\n")
    at = f'metadata={{source_file="{tmp_path}/%s" source_line=1}}'
    program = f"""ENTRY main {{
      x = f32[512] parameter(0)
      y = f32[512] sine(x), {at % "notes.txt"}
      ROOT z = f32[512] cosine(y), {at % "model.py"}
    }}"""
    page = slicewise.compile(program).explain(timing=False).html()
    assert "the words of model.py" in page and "the words of notes.txt" not in page
