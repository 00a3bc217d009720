"""Builds small programs, compiles them, and looks at the kernels that come out."""

import numpy as np
from support.programs import assert_same

import slicewise
from slicewise.hlo.types import type_of


def whole(*shape, dtype=np.float32, seed=0):
    """Small integers, whose sums and products are exact in any order."""
    return np.random.default_rng(seed + sum(shape)).integers(-4, 5, shape).astype(dtype)


def built(function, *arrays):
    b = slicewise.Builder()
    parameters = [b.parameter(f"x{k}", str(type_of(x))) for k, x in enumerate(arrays)]
    return b.build(function(b, *parameters))


def agreed(function, *arrays, **options):
    """The executable, once it has given what the interpreter gives."""
    module = built(function, *arrays)
    executable = slicewise.compile(module, **options)
    assert_same(executable(*arrays), slicewise.interpret(module, *arrays))
    return executable


def kernels(executable, device=None):
    fusions = (op for op in executable.lowered.fused.module.instructions() if op.opcode == "fusion")
    return [op.attrs["calls"] for op in fusions if device in (None, op.attrs["device"])]


def opcodes(*computations):
    return [op.opcode for each in computations for op in each.instructions]


def all_opcodes(executable):
    return [op.opcode for op in executable.lowered.fused.module.instructions()]


def nests(executable):
    return [nest for each in executable.lowered.loops.values() for nest in each.body]


def loop_bodies(executable):
    ops = executable.lowered.fused.module.instructions()
    return [op.attrs["body"] for op in ops if op.opcode == "while"]
