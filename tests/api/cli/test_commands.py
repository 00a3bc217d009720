import json
import shutil
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from slicewise import CheckError, verification
from slicewise.measure import Build
from slicewise.measure.agreement import Agreement, Reference

EXAMPLES = sorted((Path(__file__).parents[3] / "examples").glob("*.hlo"))
X, TWO = np.float32([1, 2, 3]), np.float32(2)
OPEN = "main { x = f32[n] parameter(0)\n unused = f32[?] parameter(1)\n ROOT r = f32[n] negate(x) }"
COUNTER = """
main {
  state = (ref<s32[]>, token[], s32[]) parameter(0)
  count = get-tuple-element(state), index=0
  step = get-tuple-element(state), index=2
  old = s32[] read-ref(count)
  new = s32[] add(old, step)
  w = () write-ref(count, new)
  ROOT r = s32[] negate(new)
}"""


@pytest.mark.parametrize(
    ("flags", "present", "absent"),
    [
        ("", "!alias.scope", "ModuleID = '<string>'"),
        ("--alias none", "define", "!alias.scope"),
        ("--optimized", "source_filename", "entry:"),
        ("--assembly", ".globl", "define"),
        ("--buffers", "arena: ", "define"),
        ("--loops", "# '", "define"),
    ],
)
def test_emit_prints_the_form_that_is_asked_for(command, flags, present, absent):
    status, out, _ = command(f"emit p.hlo {flags}")
    assert status == 0 and present in out and absent not in out


@pytest.mark.parametrize(
    "keys", [("arg0", "arg1"), ("arr_0", "arr_1"), ("x", "factor"), ("x", "arg1")]
)
def test_run_finds_inputs_by_position_or_by_name(command, keys):
    np.savez("in.npz", out0=X, **{keys[1]: TWO, keys[0]: X})
    assert command("run p.hlo in.npz") == (0, "out0: f32[3] = [2., 4., 6.]\n", "")


def test_single_arrays_fill_what_no_key_names_and_may_follow_options(command):
    np.savez("in.npz", x=X.astype(">f4"))
    np.save("two.npy", TWO)
    assert command("run p.hlo two.npy -o out.npy in.npz").status == 0
    assert np.load("out.npy").tolist() == [2, 4, 6]


def test_a_parameter_name_wins_over_the_position_that_it_spells(command):
    np.savez("in.npz", arg1=np.int32(5), arg0=np.int32(3))
    text = "main { arg1 = s32[] parameter(0)\n arg0 = s32[] parameter(1)\n ROOT r = subtract(arg1, arg0) }"
    assert command("run p.hlo in.npz", text).out == "out0: s32[] = 2\n"


def test_bf16_is_read_in_both_forms_and_saved_as_bits(command):
    values = X.astype(ml_dtypes.bfloat16)
    np.save("plain.npy", values)
    np.savez("bits.npz", **{"arg0:bf16": values.view(np.uint16)})
    text = "main { x = bf16[3] parameter(0)\n ROOT r = negate(x) }"
    assert command("run p.hlo plain.npy", text).out == "out0: bf16[3] = [-1., -2., -3.]\n"
    assert command("run p.hlo bits.npz -o out.npz").status == 0
    assert np.load("out.npz")["out0:bf16"].tolist() == (-values).view(np.uint16).tolist()


def test_updated_references_are_shown_and_can_be_the_next_input(command):
    np.savez("count.npz", **{"state.0": np.int32(1)})
    np.save("step.npy", np.int32(10))
    assert command("run p.hlo count.npz step.npy -o count.npz", COUNTER).status == 0
    shown = command("run p.hlo count.npz step.npy").out
    assert shown == "out0: s32[] = -21\nstate.0 (arg0, updated): s32[] = 21\n"


@pytest.mark.parametrize("name", ["emit", "run", "bench --rounds 1", "verify", "explain"])
def test_open_shapes_ask_for_sizes_and_then_work(command, name):
    status, _, err = command(f"{name} p.hlo", OPEN)
    assert status == 1 and "--size n=100" in err
    assert command(f"{name} p.hlo --size n=4 --size 2").status == 0


def test_bench_writes_only_json_to_standard_output(command):
    status, out, err = command("bench p.hlo --json --rounds 2")
    results = json.loads(out)
    assert (status, results["check"]) == (0, "agrees")
    assert list(results["modes"]) == ["exact", "local", "none"]
    assert results["modes"]["exact"]["over_exact"]["median"] == 1
    assert results["modes"]["none"]["stores"] > 0
    assert "timing" in err


def test_bench_prints_a_row_for_each_mode(command):
    lines = command("bench p.hlo --rounds 1 --no-check").out.splitlines()
    assert "not compared" in lines[0]
    assert [line.split()[0] for line in lines[1:5]] == ["alias", "exact", "local", "none"]


@pytest.mark.parametrize("name", ["bench", "verify"])
def test_a_wrong_answer_in_one_mode_fails_the_command(command, monkeypatch, name):
    run = Build.run

    def wrong_when_local(build, args):
        outputs = run(build, args)
        outputs[0].value[1] *= 1.001 if build.executable.options.alias == "local" else 1
        return outputs

    monkeypatch.setattr(Build, "run", wrong_when_local)
    status, out, err = command(f"{name} p.hlo")
    assert (status, out) == (1, "")
    assert "p.hlo: with alias=local, out0[1] is " in err


def test_results_that_are_all_nan_get_a_warning(command):
    text = "main { x = f32[3] parameter(0)\n n = negate(x)\n ROOT r = sqrt(n) }"
    assert "only NaN or infinities in out0" in command("verify p.hlo", text).err


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_every_example_passes_verify_with_no_warning(command, example):
    shutil.copy(example, "p.hlo")
    status, out, err = command("verify p.hlo")
    assert status == 0 and out.endswith("All checks passed.\n") and "warning" not in err


def test_verify_covers_donation_where_the_module_has_it(command):
    text = "HloModule m, input_output_alias={ {}: (0, {}, may-alias) }\nENTRY main { x = f32[300] parameter(0)\n ROOT r = negate(x) }"
    assert "donate" not in command("verify p.hlo").out
    assert "checked, donate: agrees" in command("verify p.hlo", text).out


def test_verify_fails_when_the_plan_checker_does(command, monkeypatch):
    def refuse(executable):
        raise CheckError("a stale read")

    monkeypatch.setattr(verification, "check_plan", refuse)
    status, _, err = command("verify p.hlo")
    assert status == 1 and "with alias=exact, a stale read" in err


@pytest.mark.parametrize(
    ("verdicts", "status", "words"),
    [
        (["undecided", "agrees"], 0, "Trying seed 1"),
        (["undecided"] * 4, 1, "cannot tell right from wrong"),
        (["undecided", "differs"], 1, "with alias=exact, second inputs"),
    ],
)
def test_verify_tries_other_seeds_only_while_it_is_undecided(
    command, monkeypatch, verdicts, status, words
):
    seen = []

    def compare(reference, outputs):
        result = outputs[0].value.tobytes()
        if result not in seen:
            seen.append(result)
        return Agreement(verdicts[len(seen) - 1], 0.0, "second inputs" if seen[1:] else "")

    monkeypatch.setattr(Reference, "compare", compare)
    got, out, err = command("verify p.hlo")
    assert (got, len(seen)) == (status, len(verdicts)) and words in out + err


def test_explain_takes_its_format_from_the_option_or_the_name(command):
    assert command("explain p.hlo --no-timing -o report.html").status == 0
    assert "<html" in Path("report.html").read_text()
    assert isinstance(json.loads(command("explain p.hlo --no-timing --format json").out), dict)
    assert "<html" not in command("explain p.hlo --no-timing").out


def test_export_writes_an_object_and_a_header_and_nothing_else(command):
    assert command("export p.hlo -o scale.o").status == 0
    assert sorted(path.name for path in Path().iterdir()) == ["p.hlo", "scale.h", "scale.o"]
    assert "scale_run(" in Path("scale.h").read_text()


def test_emit_run_and_bench_work_without_jax_and_numba(command):
    script = """
import sys
sys.modules.update(jax=None, jaxlib=None, numba=None)
from slicewise.cli import main
sys.exit(any(main([name, "p.hlo"]) for name in ("emit", "run", "bench")))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
