import json
import re

import numpy as np
import pytest
from support.explained import MARKUP, MOMENTUM, PIPELINE, UPDATE

import slicewise


def facts_of(text, *args, timing=False, **options):
    return json.loads(slicewise.compile(text, **options).explain(*args, timing=timing).json())


def named(items, name):
    (found,) = [each for each in items if each["name"] == name]
    return found


@pytest.fixture(scope="module")
def report():
    return slicewise.explain(slicewise.compile(PIPELINE), timing=False)


def test_the_map_shows_an_update_in_the_bytes_of_its_operand(report):
    memory = json.loads(report.json())["memory"]
    waves, patched = (named(memory["values"], name) for name in ("waves", "patched"))
    assert waves["slice"] == patched["slice"] == "arena[0:16384]"
    assert (waves["in_place_of"], patched["in_place_of"]) == (None, "waves")
    assert waves["end"] == patched["start"]
    assert waves["origin"] == {"op_name": MARKUP, "source": "model.py:12"}
    assert memory["lower_bound"] == 16384 and waves["start"] <= memory["peak"] < patched["end"]


def test_a_value_that_goes_through_memory_has_a_reason_in_the_users_names(report):
    assert re.search(r"waves \(f32\[4096\]\) -> patched: .*updates it in place", report.text())
    assert not re.search(r"__\d", report.html() + report.json() + report.text())


def test_save_picks_the_form_by_suffix(report, tmp_path):
    for name, form in (("a.json", report.json), ("a.txt", report.text), ("a.html", report.html)):
        report.save(tmp_path / name)
        assert (tmp_path / name).read_text(encoding="utf-8") == form()


def test_llvms_remarks_reach_the_kernel_that_they_are_about():
    facts = facts_of("""
    sum {
      a = f32[] parameter(0)
      b = f32[] parameter(1)
      ROOT total = f32[] add(a, b)
    }
    ENTRY main {
      x = f32[1024] parameter(0)
      at = s32[512,1] parameter(1)
      weights = f32[512] parameter(2)
      tiny = f32[3] parameter(3)
      squares = f32[1024] multiply(x, x)
      bins = f32[1024] scatter(squares, at, weights), update_window_dims={}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=sum
      flipped = f32[3] negate(tiny)
      ROOT all = (f32[1024], f32[3]) tuple(bins, flipped)
    }""")
    steps = facts["steps"]
    assert [each["title"] for each in facts["advice"]] == ["A loop of bins is not vectorized"]
    (squares,), (bins,) = (named(steps, n)["code"]["exact"]["loops"] for n in ("squares", "bins"))
    assert (squares["trips"], squares["outcome"]) == (1024, "vectorized")
    assert any(remark.startswith("vectorized loop") for remark in squares["remarks"])
    assert (bins["trips"], bins["outcome"]) == (512, "not vectorized")
    assert "schedule says why" in bins["detail"]
    assert "two trips may meet" in str(named(steps, "bins"))
    flipped = named(steps, "flipped")
    assert flipped["kind"] == "straight-line" and flipped["code"]["exact"]["loops"] == []
    checks = named(steps, "squares")["code"]
    assert checks["exact"]["counts"]["run-time overlap checks"] == 0
    assert checks["none"]["counts"]["run-time overlap checks"] > 0


def test_donation_is_advised_only_while_it_would_remove_a_copy():
    facts = facts_of(UPDATE)
    (copy,) = facts["reasons"]["copies"]
    assert (copy["source"], copy["bytes"]) == ("table", 4 * 65536)
    assert "table is an argument" in copy["reason"]
    assert [each["title"].split(",")[0] for each in facts["advice"]] == ["Donate table"]

    donated = facts_of("HloModule m, buffer_donor={ (0, {}) }" + UPDATE, donate=True)
    assert donated["reasons"]["copies"] == donated["advice"] == []


def test_the_remedy_for_a_copy_into_a_reference_removes_it():
    facts = facts_of(MOMENTUM)
    (copy,), (pair,) = facts["reasons"]["copies"], facts["reasons"]["unfused"]
    assert copy["remedy"] == "Move the write below every other use of new."
    assert pair["reason"] == "keep has to run between them, and it needs new"
    assert facts["reasons"]["places"]["keep"] == {"step": copy["step"], "source": "<text>:6"}
    lines = MOMENTUM.split("\n")
    lines[5], lines[6] = lines[6], lines[5]
    assert facts_of("\n".join(lines))["reasons"]["copies"] == []


STATEFUL = """
HloModule stateful, buffer_donor={ (1, {}) }
ENTRY main {
  cell = ref<f32[4]> parameter(0)
  x = f32[4] parameter(1)
  total = ref<f32[4]> variable(), name="total"
  old = f32[4] read-ref(cell)
  new = f32[4] add(old, x)
  store = () write-ref(cell, new)
  keep = () write-ref(total, new)
  say = () print(new)
  ROOT result = f32[4] external(x), target="tell"
}"""


def test_timing_leaves_arguments_and_variables_alone_and_prints_nothing(capsys):
    variables, calls = slicewise.Variables(), []
    variables["total"] = np.full(4, 7, np.float32)
    externals = {"tell": lambda x: (calls.append(1), -x)[1]}
    exe = slicewise.compile(STATEFUL, donate=True, variables=variables, externals=externals)
    cell, x = np.ones(4, np.float32), np.full(4, 2, np.float32)

    untimed = json.loads(exe.explain(cell, x, timing=False).json())
    assert untimed["times"] is None and not calls
    order = {"earlier": "old", "later": "store", "reason": "write after read of cell"}
    assert order in untimed["reasons"]["orders"]

    timed = json.loads(exe.explain(cell, x).json())
    assert timed["compile_seconds"]["load"] > 0 and not untimed["compile_seconds"]
    assert calls and list(timed["times"]["modes"]) == ["exact", "local", "none"]
    assert sum(step["share"] for step in timed["steps"]) == pytest.approx(1)
    assert (cell[0], x[0], variables["total"][0]) == (1, 2, 7)
    assert capsys.readouterr().out == ""


def test_an_open_program_says_what_each_argument_is_specialized_on():
    exe = slicewise.compile("""
    ENTRY main {
      x = f32[?] parameter(0)
      shape = s32[1] parameter(1)
      unused = f32[?] parameter(2)
      counted = s32[?] dynamic-iota(shape), iota_dimension=0
      negated = f32[?] negate(x)
      ROOT both = (s32[?], f32[?]) tuple(counted, negated)
    }""")
    x, shape = np.ones(5, np.float32), np.array([3], np.int32)
    exe(x[:4], shape, x)
    exe(x, shape, x)
    facts = json.loads(exe.explain(x, shape, x, timing=False).json())
    found = {each["argument"]: each["on"] for each in facts["reasons"]["arguments"]}
    assert found == {"x": "shape", "shape": "value", "unused": "nothing"}
    assert "(x) changed from [4] to [5]" in facts["advice"][0]["detail"]


def test_a_program_without_kernels_has_a_report():
    report = slicewise.compile("ENTRY main { ROOT nothing = () tuple() }").explain(timing=False)
    assert "0 kernels, 0 copies" in report.text() and "0 kernels, 0 copies" in report.html()


def test_a_jitted_function_is_explained_with_its_source_lines():
    jnp = pytest.importorskip("jax.numpy")

    def wave(x, *, scale):
        return jnp.sin(x["position"]) * scale

    report = slicewise.jit(wave).explain({"position": jnp.ones(1024)}, scale=2.0, timing=False)
    assert f"test_facts.py:{wave.__code__.co_firstlineno + 1}" in report.text()


def test_bad_input_is_refused_by_name():
    exe = slicewise.compile(UPDATE)
    with pytest.raises(slicewise.ArgumentError, match="expected an executable, not a str"):
        slicewise.explain(UPDATE)
    with pytest.raises(slicewise.ArgumentError, match="tuple or a list, not a ndarray"):
        slicewise.explain(exe, np.ones(3))
    with pytest.raises(slicewise.ArgumentError, match="expected 3 arguments"):
        exe.explain(np.ones(3))
