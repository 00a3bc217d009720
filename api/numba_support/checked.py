"""`njit(checked=True)`: tells the checks where Numba's regions lie, and raises what they find."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from slicewise.analysis.instructions import Touch
from slicewise.emitter.scope_checks import Checks
from slicewise.hlo.errors import CheckError
from slicewise.numba_support.arguments import HEADER, HEADER_WORDS, HEADERS, WORDS_BEFORE_DATA
from slicewise.numba_support.lifting import Lifted
from slicewise.numba_support.tracing import Traced

_WORD, _POINTER = cgutils.intp_t, ir.PointerType()


def _failure(module: ir.Module) -> ir.GlobalVariable:
    """The first message. It is global, as the bodies of `prange` cannot raise for themselves."""
    if "slicewise.failure" not in module.globals:
        variable = ir.GlobalVariable(module, cgutils.voidptr_t, "slicewise.failure")
        variable.linkage, variable.initializer = "linkonce_odr", cgutils.voidptr_t(None)
    return module.globals["slicewise.failure"]


def add_checks(context: Any, lifted: Lifted, traced: Traced) -> list[str]:
    """The function gets a last parameter, for the table of extents of the regions returned."""
    module, function = lifted.module, lifted.function
    type_ = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
    note = ir.Function(module, type_, f"{function.name}.failed")
    note.linkage = "internal"
    builder = ir.IRBuilder(note.append_basic_block())
    builder.cmpxchg(_failure(module), cgutils.voidptr_t(None), note.args[0], "monotonic")
    builder.ret_void()

    def describe(op: ir.Instruction, touch: Touch) -> str:
        kind = "store" if touch.writes else "load"
        return f"the {kind} `{op.text}` in {context.fndesc.qualname}"

    checks = Checks(function, traced, traced.claims, note, describe, lambda x: x.allocation.name)
    table = lifted.add_parameter("ptr %slicewise.extents")
    builder, headers = checks.after(table), traced.slice_of(HEADERS)
    names = [name + suffix for name in traced.arguments.named for suffix in ("", HEADER)]
    for row, name in enumerate(names):
        places = (builder.gep(table, [_WORD(2 * row + n)], source_etype=_WORD) for n in (0, 1))
        start, end = (builder.load(each, typ=_WORD) for each in places)
        is_header = name.endswith(HEADER)
        slice_ = headers if is_header else traced.slice_of(name)
        checks.place(builder, slice_, start, builder.sub(end, start), is_new=is_header)
    result_type = context.call_conv.get_return_type(context.fndesc.restype).pointee
    sizes = context.get_abi_sizeof(result_type), traced.layout.word
    for (pointer, region), size in zip(traced.outputs.items(), sizes, strict=True):
        checks.place(builder, traced.slice_of(region.name), pointer, size)

    stand_in = builder.alloca(_WORD, HEADER_WORDS)  # Is read in place of a failed allocation.
    builder.store(_WORD(0), builder.gep(stand_in, [_WORD(WORDS_BEFORE_DATA)]))
    for region, call in traced.made.items():
        builder = checks.after(call)
        has_failed = builder.icmp_unsigned("==", call, _POINTER(None))
        header = builder.select(has_failed, stand_in, call)
        data = builder.load(builder.gep(header, [_WORD(WORDS_BEFORE_DATA)]))
        size = builder.select(has_failed, _WORD(0), call.args[0])
        checks.place(builder, headers, header, HEADER_WORDS * traced.layout.word, is_new=True)
        checks.place(builder, traced.slice_of(region.name), data, size, is_new=True)
    return names


def raise_if_failed(context: Any, builder: ir.IRBuilder) -> None:
    failure = _failure(builder.module)
    message = builder.load(failure)
    with builder.if_then(cgutils.is_not_null(builder, message), likely=False):
        builder.store(cgutils.voidptr_t(None), failure)
        python = context.get_python_api(builder)
        state = python.gil_ensure()
        error = python.unserialize(python.serialize_object(CheckError))
        python.err_set_string(error, message)
        python.decref(error)
        python.gil_release(state)
        context.call_conv.return_exc(builder)
