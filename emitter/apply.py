"""Inlines a comparator or reducer into a routine."""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from slicewise.emitter.code import Code
from slicewise.emitter.evaluate import Evaluator
from slicewise.hlo.ir import Computation
from slicewise.loops.elements import apply_function
from slicewise.loops.expressions import Expressions


def apply_computation(
    code: Code, computation: Computation, scalars: Sequence[ir.Value]
) -> list[ir.Value]:
    build, evaluator = Expressions(), Evaluator(code, {})
    arguments = [
        build.make("argument", parameter.array.element, data=number)
        for number, parameter in enumerate(computation.parameters)
    ]
    evaluator.known |= dict(zip(arguments, scalars, strict=True))
    return [evaluator.value(each) for each in apply_function(build, computation, arguments)]
