"""Compiles loops over single elementwise ops straight through llvmlite, with no other stage."""

import ctypes
from dataclasses import dataclass, field

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from slicewise.emitter.code import Buffer, Code
from slicewise.emitter.elementwise import emit_elementwise
from slicewise.emitter.values import INDEX, POINTER, VOID
from slicewise.hlo.types import ArrayType, ElementType
from slicewise.passes.target import Target

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()


class Unobserved:
    target, is_checked = Target(llvm.get_process_triple(), "", ""), False

    def scratch(self, code, name, type_):
        with code.goto_block(code.function.entry_basic_block):
            code.position_at_start(code.block)
            pointer = code.alloca(INDEX, type_.bytes // 8 + 1)
        pointer.type = POINTER
        return Buffer(pointer, 0, type_, ())

    def check(self, *access):
        pass

    def annotate(self, *access):
        pass


def machine(cpu=None, level=2):
    """For the host, or for a named CPU of the host's architecture."""
    features = "" if cpu else llvm.get_host_cpu_features().flatten()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    name = cpu or llvm.get_host_cpu_name()
    return target.create_target_machine(cpu=name, features=features, opt=level, jit=True)


def optimized(module, target, level=2, vectorize=True):
    parsed = llvm.parse_assembly(str(module))
    parsed.triple, parsed.data_layout = target.triple, str(target.target_data)
    parsed.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=level)
    tuning.loop_vectorization = tuning.loop_interleaving = tuning.loop_unrolling = vectorize
    passes = llvm.create_pass_builder(target, tuning)
    passes.getModulePassManager().run(parsed, passes)
    return parsed


def loop_function(module, name, pointers):
    """A builder in a new function of a count and some distinct pointers."""
    function = ir.Function(module, ir.FunctionType(VOID, [INDEX] + [POINTER] * pointers), name)
    for pointer in function.args[1:]:
        pointer.add_attribute("noalias")
    return Code(function.append_basic_block(), Unobserved()), *function.args


def buffer(pointer, element):
    return Buffer(pointer, 0, ArrayType(element), ())


@dataclass
class Loop:
    """An op over whole arrays. An operand is an element type, or else an LLVM constant."""

    opcode: str
    operands: list
    result: ElementType
    attrs: dict = field(default_factory=dict)
    lanes: int = 1

    def define(self, module, name):
        elements = [operand for operand in self.operands if isinstance(operand, ElementType)]
        code, count, output, *inputs = loop_function(module, name, 1 + len(elements))

        def body(i):
            pointers = iter(inputs)
            values = [
                code.read(buffer(next(pointers), operand), i, self.lanes)
                if isinstance(operand, ElementType)
                else operand
                for operand in self.operands
            ]
            value = emit_elementwise(
                code, self.opcode, values, elements[-1], self.result, self.attrs
            )
            code.write(buffer(output, self.result), i, value)

        code.loop(0, count, body, step=self.lanes)
        code.ret_void()


class Compiled:
    """Several loops in one module. `compiled[n](*arrays)` runs one of them."""

    def __init__(self, loops, vectorize=False, cpu=None, level=2):
        self.loops, self.module = list(loops), ir.Module()
        self.module.triple = Unobserved.target.triple
        for n, loop in enumerate(self.loops):
            loop.define(self.module, f"loop{n}")
        target = machine(cpu, level)
        self.optimized = optimized(self.module, target, level, vectorize)
        self.engine = llvm.create_mcjit_compiler(self.optimized, target)
        self.engine.finalize_object()

    def __getitem__(self, n):
        loop = self.loops[n]
        inputs = sum(isinstance(operand, ElementType) for operand in loop.operands)
        prototype = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * (1 + inputs))
        function = prototype(self.engine.get_function_address(f"loop{n}"))

        def run(*arrays, out=None):
            size = len(arrays[0])
            padded = -(-size // loop.lanes) * loop.lanes
            arrays = [
                np.resize(a, padded) if padded > size else np.ascontiguousarray(a) for a in arrays
            ]
            out = np.empty(padded, loop.result.dtype) if out is None else out
            function(padded, *(a.ctypes.data for a in (out, *arrays)))
            return out[:size]

        run.engine = self.engine  # The code lives only as long as its engine.
        return run
