"""The module that each stage hands on prints, parses back and verifies."""

from pathlib import Path

import numpy as np
import pytest
from support import reference_programs
from support.kernels import built, whole
from support.stages import checked_stages

import slicewise
from slicewise import pipeline
from slicewise.hlo.errors import ShapeError, UnsupportedError

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.hlo"))


def check_stages(module):
    with checked_stages():
        return slicewise.compile(module).lowered


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_the_examples(path):
    check_stages(path.read_text())


@pytest.mark.parametrize("seed", range(3))
def test_programs_with_references_and_external_ops(seed):
    module, host = reference_programs.generate(seed).module, reference_programs.Host()
    with checked_stages():
        slicewise.compile(module, variables=slicewise.Variables(), externals=host.externals)


def test_a_stage_that_breaks_its_module_is_named(monkeypatch):
    def drop_an_op(module, names):
        del module.entry.instructions[1]
        return module

    monkeypatch.setattr(pipeline, "contract", drop_an_op)
    with pytest.raises(AssertionError, match=r"after contract: .* not defined before"):
        check_stages(built(lambda b, x: -x, whole(3)))


def test_the_text_of_a_fused_module_compiles_and_runs():
    x, y = whole(300), whole(300, seed=1)
    text = str(check_stages(built(lambda b, x, y: x * y + 1, x, y)).fused.module)
    assert "multiply-add" in text
    for (result,) in (slicewise.compile(text)(x, y), slicewise.interpret(text, x, y)):
        np.testing.assert_array_equal(result, x * y + 1)


def main(*lines):
    return "\n".join(["ENTRY main {", "x = f32[4] parameter(0)", *lines, "}"])


@pytest.mark.parametrize(
    "lines",
    [
        ['ROOT y = (f32[8]) routine(x), name="sort"'],
        ["r = ref<f32[2]> allocate({1, 2})", "ROOT y = read-ref(r)"],
        ["r = new-ref(x)", "v = ref<s32[4]> view-ref(r), casts=true", "ROOT y = read-ref(v)"],
    ],
)
def test_ops_that_only_the_compiler_may_make_parse_but_do_not_run(lines):
    module = slicewise.parse(main(*lines))
    with pytest.raises(UnsupportedError, match="only the compiler"):
        slicewise.compile(module)
    with pytest.raises(UnsupportedError, match="cannot run"):
        slicewise.interpret(module, whole(4))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('y = (f32[4]) routine(x), name="lu", in_place=[[0, 1]]', "no result 1"),
        ('y = (f32[5]) routine(x), name="lu", in_place=[[0, 0]]', "an operand's place"),
        ("y = () launch(x), calls={ p = f32[4] parameter(0) }", "2 operands"),
    ],
)
def test_the_compilers_own_ops_are_verified(line, message):
    with pytest.raises(ShapeError, match=message):
        slicewise.parse(main(line))


def test_the_compilers_notes_are_not_taken_from_a_user():
    text = main("one = f32[] constant(1)", "ROOT y = f32[999] broadcast(one), is_blank=true")
    np.testing.assert_array_equal(slicewise.compile(text)(whole(4)), np.ones(999))
