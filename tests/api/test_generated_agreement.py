"""Generated programs give the interpreter's results, and every stage and plan passes its check."""

import pytest
from hypothesis import given, settings
from support.programs import programs
from support.stages import checked_stages
from support.thresholds import thresholds

import slicewise
from slicewise.verification import check_plan


@pytest.mark.parametrize(
    ("setting", "options"),
    [
        ("usual", {"alias": "exact", "donate": True}),
        ("usual", {"alias": "local", "checked": True}),
        ("usual", {"alias": "none"}),
        ("eager", {"alias": "exact", "threads": 3}),
        ("cramped", {"alias": "exact", "donate": True}),
    ],
)
@settings(max_examples=20, derandomize=True, database=None, deadline=None)
@given(program=programs())
def test_compiled_programs_agree_with_the_interpreter(setting, options, program):
    with thresholds(setting), checked_stages():
        executable = slicewise.compile(program.module, **options)
    check_plan(executable)
    want = slicewise.interpret(program.module, *program.args)
    program.check(executable(*program.arguments()), want)
