"""Exported programs, called as from C, give the right results."""

import numpy as np
import pytest
from support.exported import run_exported
from support.installed import needs_cc
from support.programs import flatten, generate

import slicewise


@pytest.mark.parametrize("seed", range(24))
def test_a_generated_program_agrees_with_the_interpreter(tmp_path, seed):
    program = generate(seed)
    options = {"donate": seed % 2 == 0, "checked": seed % 3 == 0}
    want = flatten(slicewise.interpret(program.module, *program.args))
    got = run_exported(program.module, tmp_path / "model.o", program.arguments(), **options)
    # C sees a donated argument as memory, whatever type its result has.
    got = [
        mine.reshape(-1).view(np.uint8)[: theirs.nbytes].view(theirs.dtype).reshape(theirs.shape)
        for mine, theirs in zip(got, want, strict=True)
    ]
    program.check(got, want)


@needs_cc
@pytest.mark.parametrize("size", [200, 1 << 20])
def test_functions_with_a_slow_path_are_exported_in_loops(tmp_path, size):
    text = f"""main {{
      x = f32[{size}] parameter(0)
      sine = sine(x) cosine = cosine(x) tan = tan(x)
      ROOT all = tuple(sine, cosine, tan) }}"""
    x = np.geomspace(1e-3, 1e30, size, dtype=np.float32)
    got = run_exported(text, tmp_path / "model", [x])
    np.testing.assert_array_equal(got, slicewise.compile(text)(x))
