"""The functions that Python calls: check the arguments, make the results, run the program.

Nothing here explains what is wrong with an argument. A call that is not plain in every way goes
to Python, which repairs or refuses it and then comes back through `run_prepared`.
"""

from __future__ import annotations

from ctypes import sizeof

from slicewise.emitter.interface import BLAS_THREADS, BlasThreads
from slicewise.runtime.native.assembler import WORD, Assembler, Record, Word
from slicewise.runtime.native.memory import process_of
from slicewise.runtime.native.records import (
    CONTIGUOUS_WITH_FORMAT,
    PLAIN,
    WRITEABLE,
    Context,
    Failure,
    Node,
    NodeKind,
    Parameter,
    ProgramRecord,
    PyArray,
    PyBuffer,
    PyFloat,
    PyObject,
    Span,
)
from slicewise.runtime.native.services import float_mode, new_context


def call_checked(code: Assembler, self: Word, arguments: Word, count: Word, names: Word) -> None:
    """A user's call. `self` is a tuple of the record's address and the Python way to call."""
    program = code.call("PyLong_AsVoidPtr", code.call("PyTuple_GetItem", self, 0)).view(
        ProgramRecord
    )
    is_plain = (names == 0) & (count == program.parameter_count) & program.takes_arguments_directly
    with code.when(is_plain):
        table = _new_table(code, program)
        buffers, held = code.stack(count * sizeof(PyBuffer)), code.stack(WORD)
        held[0] = 0
        is_bound = code.call("bind_arguments", program.address, arguments, table, buffers, held)
        result = code.local(0)
        with code.when(is_bound):
            none = process_of(code).none
            result.value = code.call("invoke", program.address, arguments, table, none, 0)
        with code.each(held[0]) as position:
            code.call("PyBuffer_Release", buffers.view(PyBuffer, position).address)
        code.leave_if(is_bound, result.value)
    in_python = code.call("PyTuple_GetItem", self, 1)
    code.leave(code.call("PyObject_Vectorcall", in_python, arguments, count, names))


def run_prepared(code: Assembler, self: Word, arguments: Word, _count: Word, _names: Word) -> None:
    """Takes keepsakes or None, an arena's address or 0, then a trusted array for each leaf."""
    program = code.call("PyLong_AsVoidPtr", self).view(ProgramRecord)
    table, arrays = _new_table(code, program), arguments + 2 * WORD
    with code.each(program.parameter_count) as position:
        slot = program.parameters.view(Parameter, position).slot
        table[slot] = arrays[position].view(PyArray).data
    arena = code.call("PyLong_AsVoidPtr", arguments[1])
    code.leave(code.call("invoke", program.address, arrays, table, arguments[0], arena))


def run_table(code: Assembler, program: Word, table: Word) -> None:
    """For native callers, with or without the GIL. If not 0, a Python exception is set."""
    context = new_context(code, program, process_of(code).none)
    code.call("execute", context.address, table, 0)
    code.leave_if(context.failure == 0)
    gil = code.call("PyGILState_Ensure", result_size=4)
    code.call("raise_failure", context.address)
    code.call("PyGILState_Release", gil)
    code.leave(1)


def _new_table(code: Assembler, program: Record) -> Word:
    table = code.stack(program.table_size)
    code.call("memmove", table, program.table, program.table_size)
    return table


def bind_arguments(
    code: Assembler, address: Word, arguments: Word, table: Word, buffers: Word, held: Word
) -> None:
    """Put the arguments in the table if all can be used as they are. `held` counts `buffers`."""
    program = address.view(ProgramRecord)
    spare = code.local(buffers.view(PyBuffer, program.parameter_count).address)
    with code.each(program.parameter_count) as position:
        parameter, argument = program.parameters.view(Parameter, position), arguments[position]
        process, type_ = process_of(code), argument.view(PyObject).type
        is_array = type_ == process.ndarray
        is_number = (type_ == process.float_type) | (type_ == process.int_type)
        with code.when(is_array):
            code.leave_if(code.call("array_fits", argument, parameter.address) == 0)
            table[parameter.slot] = argument.view(PyArray).data
        code.leave_if((is_array == 0) & parameter.is_written)
        with code.when(is_number):
            # Numbers live in the far end of `buffers`, one for each that they leave unused.
            spare.value -= sizeof(PyBuffer)
            code.leave_if(code.call("number_fits", argument, parameter.address, spare.value) == 0)
            table[parameter.slot] = spare.value
        with code.when((is_array | is_number) == 0):
            buffer = buffers.view(PyBuffer, held[0])
            request = (argument, buffer.address, CONTIGUOUS_WITH_FORMAT)
            with code.when(code.call("PyObject_GetBuffer", *request, result_size=4)):
                code.call("PyErr_Clear")
                code.leave()
            held[0] += 1
            code.leave_if(code.call("buffer_fits", buffer.address, parameter.address) == 0)
            table[parameter.slot] = buffer.data
    code.leave_if(program.needs_guard == 0, 1)
    code.leave(code.call("is_separate", address, table))


def array_fits(code: Assembler, argument: Word, address: Word) -> None:
    array, parameter = argument.view(PyArray), address.view(Parameter)
    flags = parameter.is_written * WRITEABLE | PLAIN
    code.leave_if(array.flags & flags != flags)
    _leave_unless_shaped(code, array, parameter)
    code.leave_if(array.dtype == parameter.dtype, 1)
    code.leave(code.call("PyArray_EquivTypes", array.dtype, parameter.dtype, result_size=1) != 0)


def buffer_fits(code: Assembler, view: Word, address: Word) -> None:
    buffer, parameter = view.view(PyBuffer), address.view(Parameter)
    size = parameter.item_size
    code.leave_if((buffer.item_size != size) | (buffer.data & (size - 1)) | (buffer.format == 0))
    _leave_unless_shaped(code, buffer, parameter)
    first = buffer.format.load(1)
    letters = buffer.format + ((first == ord("=")) | (first == ord("@")))
    code.leave_if(parameter.format == 0)
    code.leave_if(code.call("strcmp", letters, parameter.format, result_size=4) == 0, 1)
    code.leave(code.call("strcmp", letters, parameter.other_format, result_size=4) == 0)


def number_fits(code: Assembler, number: Word, address: Word, cell: Word) -> None:
    """Store a Python float or int in the cell. A narrow element is the word's first bytes."""
    parameter = address.view(Parameter)
    with code.when(number.view(PyObject).type == process_of(code).float_type):
        bits = number.view(PyFloat).bits
        cell[0] = code.select(parameter.item_size == WORD, bits, bits.double_to_float())
        code.leave(parameter.takes_float)
    value = code.call("PyLong_AsLongLongAndOverflow", number, cell)
    code.leave_if(cell.load(4))
    cell[0] = value
    code.leave(parameter.takes_int & (value >= parameter.lowest) & (value <= parameter.highest))


def _leave_unless_shaped(code: Assembler, array: Record, parameter: Record) -> None:
    code.leave_if(array.rank != parameter.rank)
    with code.each(parameter.rank) as axis:
        code.leave_if(array.shape[axis] != parameter.shape[axis])


def is_separate(code: Assembler, address: Word, table: Word) -> None:
    """Whether no memory that the program writes overlaps other memory that it is given."""
    program = address.view(ProgramRecord)
    count = program.parameter_count + program.variable_count
    spans = code.stack(count * sizeof(Span))
    with code.each(program.parameter_count) as position:
        parameter, span = program.parameters.view(Parameter, position), spans.view(Span, position)
        span.start, span.is_written = table[parameter.slot], parameter.is_written
        span.end = span.start + parameter.size
    rest = spans.view(Span, program.parameter_count).address
    code.call("memmove", rest, program.variables, program.variable_count * sizeof(Span))
    code.leave(code.call("spans_are_separate", spans, count))


def spans_are_separate(code: Assembler, spans: Word, count: Word) -> None:
    """Whether no written Span overlaps another Span. Sorts them."""
    code.call("qsort", spans, count, sizeof(Span), code.address_of("compare_spans"))
    end_of_all, end_of_written = code.local(0), code.local(0)
    with code.each(count) as position:
        span = spans.view(Span, position)
        with code.when(span.start < span.end):
            barrier = code.select(span.is_written, end_of_all.value, end_of_written.value)
            code.leave_if(span.start < barrier)
            end_of_all.value = code.maximum(end_of_all.value, span.end)
            end_of_written.value = code.select(span.is_written, span.end, end_of_written.value)
    code.leave(1)


def compare_spans(code: Assembler, first: Word, second: Word) -> None:
    one, other = first.view(Span).start, second.view(Span).start
    code.leave((one > other) - (one < other))


def invoke(
    code: Assembler, address: Word, arguments: Word, table: Word, keepsakes: Word, arena: Word
) -> None:
    """The result of a call whose arguments are in the table, or 0 with an exception set."""
    program, process = address.view(ProgramRecord), process_of(code)
    context = new_context(code, address, keepsakes)
    usual_handler = code.local(0)
    with code.when(program.pools_results):
        usual_handler.value = code.call("PyDataMem_SetHandler", process.pool_handler)
        code.leave_if(usual_handler.value == 0)
    result = code.call("make_result", program.result, arguments, table)
    with code.when(result == 0):
        code.call("keep_exception", context.address)
    with code.when(usual_handler.value):
        code.call("Py_DecRef", code.call("PyDataMem_SetHandler", usual_handler.value))
        code.call("Py_DecRef", usual_handler.value)
    with code.when((result != 0) & (keepsakes != process.none)):
        is_lost = code.call("PyList_Append", keepsakes, result, result_size=4)
        with code.when(is_lost):
            code.call("keep_exception", context.address)
    with code.when(context.failure == 0):
        thread = code.local(0)
        with code.when(program.releases_gil):
            thread.value = code.call("PyEval_SaveThread")
        code.call("execute", context.address, table, arena)
        with code.when(thread.value):
            code.call("PyEval_RestoreThread", thread.value)
    code.leave_if(context.failure == 0, result)
    code.call("Py_DecRef", result)
    code.call("raise_failure", context.address)


def make_result(code: Assembler, address: Word, arguments: Word, table: Word) -> None:
    """A new reference to the value that a Node describes, with its arrays put in the table."""
    node, process = address.view(Node), process_of(code)
    with code.when(node.kind == NodeKind.ARRAY):
        code.call("Py_IncRef", node.dtype)
        description = (process.ndarray, node.dtype, node.count, node.items)
        array = code.call("PyArray_NewFromDescr", *description, 0, 0, 0, 0)
        with code.when(array):
            table[node.slot] = array.view(PyArray).data
        code.leave(array)
    with code.when(node.kind == NodeKind.TUPLE):
        parts = code.call("PyTuple_New", node.count)
        code.leave_if(parts == 0)
        with code.each(node.count) as position:
            child = node.items.view(Node, position).address
            part = code.call("make_result", child, arguments, table)
            with code.when(part == 0):
                code.call("Py_DecRef", parts)
                code.leave()
            code.call("PyTuple_SetItem", parts, position, part)
        code.leave(parts)
    existing = code.local(process.none)
    with code.when(node.kind == NodeKind.ARGUMENT):
        existing.value = arguments[node.slot]
    code.call("Py_IncRef", existing.value)
    code.leave(existing.value)


def execute(code: Assembler, call: Word, table: Word, given_arena: Word) -> None:
    """Run the program. A call takes the idle arena away, so no other call can use it too."""
    context = call.view(Context)
    program = context.program.view(ProgramRecord)
    idle, arena = program.address_of("idle_arena"), code.local(given_arena)
    with code.when(arena.value == 0):
        arena.value = idle.exchange(0)
    with code.when(arena.value == 0):
        arena.value = code.call("take_block", program.arena_size)
    with code.when(arena.value == 0):
        context.failure = Failure.NO_ARENA
        code.leave()
    with float_mode(code, program.float_mode):
        status = code.call(program.entry, table, arena.value, call, result_size=4)
    with code.when(context.limits_blas):  # It stopped in the middle of a kernel.
        code.call(BLAS_THREADS, call, BlasThreads.UNTOUCHED)
    with code.when((status != 0) & (context.failure == 0)):
        context.failure, context.site = Failure.STATUS, status
    with code.when(given_arena == 0):
        code.call("give_block", idle.exchange(arena.value))


DEFINITIONS = (
    call_checked,
    run_prepared,
    run_table,
    bind_arguments,
    array_fits,
    buffer_fits,
    number_fits,
    is_separate,
    spans_are_separate,
    compare_spans,
    invoke,
    make_result,
    execute,
)
