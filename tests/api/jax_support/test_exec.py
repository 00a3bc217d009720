"""`slicewise exec`."""

import json
import subprocess
import sys

import pytest

from slicewise.cli import main

SCRIPT = """
import os, sys
os.environ["JAX_ENABLE_X64"] = "1"
import jax, jax.numpy as jnp
import neighbour

def settle(x):
    return jax.lax.fori_loop(0, 99, lambda _, x: jnp.cos(x), x)

result = jax.jit(settle)(jnp.ones(2))
print(__name__, result.dtype, round(result.tolist()[0], 6), *sys.argv[1:])
sys.exit(7)
"""


def execute(folder, *words):
    command = [sys.executable, "-m", "slicewise", "exec", *words]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)


def test_a_script_gets_its_arguments_folder_and_settings_and_is_reported_on(tmp_path):
    (tmp_path / "job").mkdir()
    (tmp_path / "job/script.py").write_text(SCRIPT)
    (tmp_path / "job/neighbour.py").touch()
    options = "--summary", "--explain", "settle", "-o", "report.json"
    done = execute(tmp_path, *options, "job/script.py", "--strict", "--", "-o", "a b")
    assert done.stdout == "__main__ float64 0.739085 --strict -- -o a b\n", done.stderr
    assert done.returncode == 7
    rows = [line.split(maxsplit=4)[1:] for line in done.stderr.splitlines()]
    assert ["jit_settle", "slicewise", "it has a loop"] in [row[:2] + row[3:] for row in rows]
    assert "slicewise compiled 1 of" in done.stderr
    assert "jit_settle" in json.dumps(json.loads((tmp_path / "report.json").read_text()))


def test_a_module_runs_and_its_exception_is_left_to_python(tmp_path):
    (tmp_path / "job.py").write_text("import sys\nprint(*sys.argv[1:])\nopen('absent')")
    done = execute(tmp_path, "--summary", "-m", "job", "-m", "--help")
    assert (done.returncode, done.stdout) == (1, "-m --help\n")
    assert 'job.py", line 3' in done.stderr and "FileNotFoundError" in done.stderr
    assert "slicewise compiled 0 of 0 programs" in done.stderr


def test_a_program_to_explain_that_never_came_is_an_error(tmp_path):
    (tmp_path / "job.py").touch()
    done = execute(tmp_path, "--explain", "step", "job.py")
    assert done.returncode == 1
    assert "no program 'step'" in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "needs a script"),
        (["absent.py"], "absent.py: No such file"),
        (["-o", "report.html", "absent.py"], "--explain"),
        (["--timing", "absent.py"], "--explain"),
        (["--threads", "9999", "absent.py"], "threads"),
    ],
)
def test_a_bad_command_line_is_one_message(words, message, capsys):
    assert main(["exec", *words]) == 1
    assert message in capsys.readouterr().err
