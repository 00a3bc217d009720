"""Executables made from IR that a test spells out, to try the runtime without the compiler."""

from types import SimpleNamespace

from slicewise.emitter.interface import Interface
from slicewise.executable import Executable
from slicewise.hlo.ir import Computation, Instruction, Module
from slicewise.hlo.types import UNIT
from slicewise.options import Options

SERVICES = """
declare i32 @slicewise_parallel(ptr, ptr, ptr, i64)
declare i32 @slicewise_poll(ptr)
declare i32 @slicewise_host(ptr, i64, ptr)
declare void @slicewise_violation(ptr, i64, i64)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
"""


def handwritten(
    body, parameters, result, table, *, functions="", threads=None, externals=None, **facts
):
    """`body` sees %table, %arena and %context, and the table's entries as %t0, %t1 and so on."""
    loads = "".join(
        f"%at{n} = getelementptr ptr, ptr %table, i64 {n}\n%t{n} = load ptr, ptr %at{n}\n"
        for n in range(len(table))
    )
    main = f"define i32 @slicewise_main(ptr %table, ptr %arena, ptr %context) {{\n{loads}{body}\n}}"
    defaults = {
        "arena_size": 0,
        "stack_bytes": 0,
        "largest_values": (),
        "work": 1,
        "is_parallel": False,
        "references_may_overlap": False,
        "library_symbols": (),
        "host_sites": (),
        "check_sites": (),
    }
    interface = Interface(tuple(parameters), result, tuple(table), **defaults | facts)
    lowered = SimpleNamespace(llvm_ir=SERVICES + functions + main, interface=interface)
    instructions = [
        Instruction(f"p{n}", "parameter", type_, attrs={"number": n})
        for n, type_ in enumerate(parameters)
    ]
    root = Instruction("root", "tuple", UNIT)
    module = Module("handwritten", Computation("main", [*instructions, root], root))
    options = Options(threads=threads)
    return Executable(module, options, lambda *_, **__: lowered, externals=externals)
