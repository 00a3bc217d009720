"""Generated batches and near misses give the interpreter's results, and pass every check."""

from support.programs import generate_ensemble
from support.schedules import VECTOR_BYTES, compiled
from support.stages import checked_stages
from support.thresholds import thresholds

import slicewise
from slicewise.verification import check_plan


def test_generated_ensembles_agree_with_the_interpreter():
    outcomes = set()
    for seed in range(8):
        program = generate_ensemble(seed)
        with thresholds("tiled"), checked_stages():
            executable = compiled(program.module, VECTOR_BYTES[seed % 3], threads=2)
        check_plan(executable)
        want = slicewise.interpret(program.module, *program.args)
        program.check(executable(*program.arguments()), want)
        outcomes.update(each.obstacle is None for each in executable.lowered.verdicts)
    assert outcomes == {True, False}
