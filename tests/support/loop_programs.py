"""Runs a loop program that is written as text, with no other stage."""

import ctypes
from textwrap import dedent

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from support.elementwise_loops import loop_function, machine, optimized

from slicewise.emitter.code import Buffer
from slicewise.emitter.loops import LoopEmitter
from slicewise.loops.expressions import Expressions
from slicewise.loops.parser import parse_loops
from slicewise.loops.printer import print_body
from slicewise.loops.verifier import verify_body

MARGIN, UNWRITTEN = 64, 99  # Around each output, and in what the loops do not write.


class LoopText:
    def __init__(self, text):
        self.build = Expressions()
        ((self.body, self.arrays, self.inputs),) = parse_loops(dedent(text), self.build)

    def __str__(self):
        return print_body(self.body, self.arrays, self.inputs)

    def verify(self):
        verify_body(self.body, self.arrays, self.inputs)

    def __call__(self, *inputs):
        """The outputs."""
        self.verify()
        module, target = ir.Module(), machine()
        code, _, *pointers = loop_function(module, "kernel", len(self.arrays))
        buffers = {k: Buffer(pointers[k], 0, array, ()) for k, array in enumerate(self.arrays)}
        LoopEmitter(code, self.build, buffers, poisons_scratch=True).emit(self.body)
        code.ret_void()
        engine = llvm.create_mcjit_compiler(optimized(module, target, level=1), target)
        engine.finalize_object()
        types = self.arrays[self.inputs :]
        padded = [np.full(t.size + 2 * MARGIN, UNWRITTEN, t.element.dtype) for t in types]
        outputs = [
            each[MARGIN:-MARGIN].reshape(t.shape) for each, t in zip(padded, types, strict=True)
        ]
        prototype = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * len(self.arrays))
        addresses = (each.ctypes.data for each in (*inputs, *outputs))
        prototype(engine.get_function_address("kernel"))(0, *addresses)
        for each in padded:
            assert (each[:MARGIN] == UNWRITTEN).all() and (each[-MARGIN:] == UNWRITTEN).all()
        return outputs
