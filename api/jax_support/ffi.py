"""A compiled program as a custom call in a computation of XLA's.

One native handler serves every program: an attribute of the call is the address of a `Plan`.
When XLA loads the call it takes a lease on the plan, which it ends when it frees its executable.
The structures are those of `xla/ffi/api/c_api.h`, as far as they are read.
"""

from __future__ import annotations

import ctypes
import gc
import re
import secrets
import threading
import traceback
import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from ctypes import Structure, addressof, c_char_p, c_int, c_int64, c_void_p, sizeof
from enum import IntEnum
from functools import cache, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from slicewise.emitter.interface import Argument, Result
from slicewise.executable import Executable
from slicewise.hlo.errors import UnsupportedError
from slicewise.hlo.types import ArrayType, Type
from slicewise.jax_support.private import func, ir, stablehlo
from slicewise.runtime import llvm
from slicewise.runtime.native.assembler import Assembler, Word, assemble
from slicewise.runtime.native.library import library
from slicewise.runtime.native.records import Context, ProgramRecord

_MAJOR, _MINOR = 0, 3  # The version of the structures below. Later minor versions only add fields.
_TYPED_FFI = 4
_EXECUTE_STAGE = 3
_METADATA_EXTENSION = 1
_UNKNOWN_ERROR = 2
# A program written for XLA may prepare its next step while one runs. With less work than this, the
# change of threads costs more than that gains. With more, it matters more that Ctrl-C can stop it.
_WORK_FOR_THE_BACKGROUND = (10**6, 10**10)
_RUNTIME_FUNCTIONS = ("execute", "raise_failure", "keep_exception", "call_python")


class Waiter:
    """What a `slicewise.jit` function learns while it waits for JAX to make a call."""

    failure: BaseException | None = None
    compiled_code_may_fail: bool | None = None  # None if nothing was compiled.


Observer = Callable[[list[Any]], None]
WAITER: ContextVar[Waiter | None] = ContextVar("waiter", default=None)


def _words(*names: str) -> list[tuple[str, Any]]:
    return [(name, c_int64) for name in names]


_HEADER = _words("struct_size", "extension")
_ApiFunction = ctypes.CFUNCTYPE(c_int64, c_void_p)  # It returns 0, or an error.


class _CallFrame(Structure):
    _fields_ = (
        *_HEADER,
        *_words("api", "context"),
        ("stage", c_int),
        ("arguments_header", c_int64 * 4),
        *_words("arguments"),
        ("results_header", c_int64 * 4),
        *_words("results"),
        ("attributes_header", c_int64 * 5),
        *_words("attributes"),
    )


class _Buffer(Structure):
    _fields_ = (*_HEADER, *_words("dtype", "data"))


class _Scalar(Structure):
    _fields_ = tuple(_words("dtype", "value"))


class _Extension(Structure):
    _fields_ = (*_words("struct_size"), ("type", c_int), *_words("next", "metadata"))


class _Metadata(Structure):
    _fields_ = (
        *_words("struct_size", "version_size", "version_extension", "version"),
        *_words("traits", "state_type"),
    )


class _Api(Structure):
    _fields_ = (
        *_HEADER,
        ("version", c_int64 * 3),
        *_words("internal_api"),
        ("create_error", _ApiFunction),
        *_words("error_message", "destroy_error", "register_handler", "get_stream"),
        ("register_type", _ApiFunction),
        *_words("get_context"),
        ("set_state", _ApiFunction),
    )


class _TypeInfo(Structure):
    _fields_ = (*_HEADER, *_words("deleter"))


class _TypeArguments(Structure):
    _fields_ = (*_HEADER, ("name", c_char_p), *_words("name_size", "type", "info"))


class _StateArguments(Structure):
    _fields_ = (*_HEADER, *_words("context"), ("stage", c_int), *_words("type", "state"))


class _ErrorArguments(Structure):
    _fields_ = (*_HEADER, ("message", c_char_p), ("code", c_int))


class _Link(Structure):
    """An entry of the program's table, and the buffer of the call that goes there."""

    _fields_ = tuple(_words("slot", "is_result", "position"))


class _Plan(Structure):
    _fields_ = tuple(_words("program", "table", "links", "link_count", "none", "report", "observe"))


class _Outcome(IntEnum):
    """What becomes of a call that failed, if not an error of XLA's, which is an address."""

    CAUGHT = 1
    INTERRUPTED = 2


def handle_call(code: Assembler, address: Word) -> None:
    """Returns 0, or an error of XLA's."""
    frame = address.view(_CallFrame)
    with code.when(frame.extension):
        extension = frame.extension.view(_Extension)
        with code.when(extension.type == _METADATA_EXTENSION):
            metadata = extension.metadata.view(_Metadata)
            metadata.version_size, metadata.version_extension = sizeof(c_int64 * 3), 0
            metadata.version, metadata.traits, metadata.state_type = _MINOR << 32 | _MAJOR, 0, 0
            code.leave()
    with code.when(frame.stage != _EXECUTE_STAGE):
        code.leave(code.call("begin_lease", address))
    plan = frame.attributes[0].view(_Scalar).value[0].view(_Plan)
    with code.when(plan.observe):
        gil = code.call("PyGILState_Ensure", result_size=4)
        code.call("call_python", plan.observe, plan.none, frame.arguments, plan.address)
        code.call("PyErr_Clear")
        code.call("PyGILState_Release", gil)
    size = plan.program.view(ProgramRecord).table_size
    table = code.stack(size)
    code.call("memmove", table, plan.table, size)
    with code.each(plan.link_count) as position:
        link = plan.links.view(_Link, position)
        buffers = code.select(link.is_result, frame.results, frame.arguments)
        table[link.slot] = buffers[link.position].view(_Buffer).data
    context = code.record(Context)
    context.program, context.keepsakes = plan.program, plan.none
    code.call("execute", context.address, table, 0)
    code.leave_if(context.failure == 0)

    gil = code.call("PyGILState_Ensure", result_size=4)
    code.call("raise_failure", context.address)
    code.call("keep_exception", context.address)
    parts = [context.address_of(name) for name in ("exception_type", "exception", "traceback")]
    code.call("PyErr_NormalizeException", *parts)
    error = code.stack(sizeof(c_int64))
    error[0] = 0
    # An interrupt can stop the report, but XLA must never take the failed call for a success.
    with code.repeat_while(lambda: error[0] == 0):
        code.call("call_python", plan.report, context.exception, frame.api, error)
        code.call("PyErr_Clear")
    with code.when(error[0] == _Outcome.INTERRUPTED):
        code.call("PyThreadState_SetAsyncExc", code.call("pthread_self"), context.exception_type)
    for part in parts:
        code.call("Py_DecRef", part[0])
    code.call("PyGILState_Release", gil)
    code.leave(code.select(error[0] > max(_Outcome), error[0], 0))


def end_lease(code: Assembler, lease: Word) -> None:
    """XLA may free a call on any thread and at any time, so Python only finds out later."""
    lease[0] = 0


def _filled(layout: type[Structure], *fields: Any) -> Structure:
    return layout(sizeof(layout), 0, *fields)


def _xla_error(api: int, message: str) -> int:
    arguments = _filled(_ErrorArguments, message.encode(errors="replace"), _UNKNOWN_ERROR)
    return _Api.from_address(api).create_error(addressof(arguments))


def _report(is_whole: bool, is_jit: bool, exception: BaseException, api: int, out: int) -> None:
    """An error of XLA's would lose the exception's type, and the references that were passed.

    So where Python is sure to raise before anything reads the results, XLA is told nothing.
    """
    outcome: int
    if is_whole and is_jit and (waiter := WAITER.get()):
        waiter.failure, outcome = exception, _Outcome.CAUGHT
    elif (
        is_whole
        and type(exception) is KeyboardInterrupt
        and threading.current_thread() is threading.main_thread()
    ):
        outcome = _Outcome.INTERRUPTED
    else:
        outcome = _xla_error(api, "".join(traceback.format_exception(exception)).strip())
    c_int64.from_address(out).value = outcome


def _observe(types: Sequence[Type], observer: Observer, _: None, buffers: int, plan: int) -> None:
    """Give the observer copies of the arguments, and do so only once."""
    _Plan.from_address(plan).observe = 0

    def copy(type_: ArrayType, buffer: int) -> np.ndarray:
        array = np.empty(type_.shape, type_.element.dtype)
        ctypes.memmove(array.ctypes.data, _Buffer.from_address(buffer).data, array.nbytes)
        return array

    pairs = zip(types, (c_int64 * len(types)).from_address(buffers), strict=True)
    observer([copy(type_, at) if isinstance(type_, ArrayType) else None for type_, at in pairs])


@cache
def _version_in(folder: str) -> list[int]:
    header = Path(folder, "xla/ffi/api/c_api.h").read_text(encoding="utf-8")
    version = dict(re.findall(r"#define XLA_FFI_API_(MAJOR|MINOR) (\d+)", header))
    return [int(version.get(part, -1)) for part in ("MAJOR", "MINOR")]


def check_version() -> None:
    major, minor = _version_in(jax.ffi.include_dir())
    if major != _MAJOR or minor < _MINOR:
        raise UnsupportedError(
            f"JAX {jax.__version__} has version {major}.{minor} of XLA's FFI, and slicewise needs "
            f"{_MAJOR}.{_MINOR} or a later {_MAJOR}.x"
        )


class _Target:
    """The handlers, and the calls that XLA has loaded and may still be running."""

    def __init__(self) -> None:
        # Only this process has the name, so a saved computation cannot follow a stale address.
        self.name = f"slicewise_{secrets.token_hex(8)}"
        self.calls: weakref.WeakValueDictionary[tuple[int, ...], Call]
        self.calls = weakref.WeakValueDictionary()
        self._leases: dict[int, tuple[c_int64, Call]] = {}
        host = llvm.host_target()
        text = assemble([handle_call, end_lease])
        code = llvm.object_code(llvm.parse_ir(text, host), host, level=0)
        imports = {name: library()[name] for name in _RUNTIME_FUNCTIONS}
        self._on_load = _ApiFunction(self._begin_lease)
        imports["begin_lease"] = ctypes.cast(self._on_load, c_void_p).value or 0
        self._code = llvm.load(code, imports, ["handle_call", "end_lease"])
        self._lease_info = _filled(_TypeInfo, self._code["end_lease"])
        self._lease_type = c_int64()
        capsule = jax.ffi.pycapsule(self._code["handle_call"])
        capsules = {"instantiate": capsule, "execute": capsule}
        jax.ffi.register_ffi_target(self.name, capsules, platform="cpu", api_version=1)
        gc.callbacks.append(self._after_collection)
        # Never freed, as XLA frees its last executables while the interpreter shuts down.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def _begin_lease(self, address: int) -> int:
        frame = _CallFrame.from_address(address)
        try:
            return self._lease(frame)
        except BaseException as error:  # An interrupt, which ctypes would print and forget.
            return _xla_error(frame.api, repr(error))

    def _lease(self, frame: _CallFrame) -> int:
        api, attributes = _Api.from_address(frame.api), (c_int64 * 2).from_address(frame.attributes)
        key = tuple(c_int64.from_address(_Scalar.from_address(x).value).value for x in attributes)
        if (call := self.calls.get(key)) is None:
            return _xla_error(frame.api, "slicewise has freed the code of this computation")
        kind = addressof(self._lease_type)
        with _LOCK:
            if not self._lease_type:
                name, info = self.name.encode(), addressof(self._lease_info)
                arguments = _filled(_TypeArguments, name, len(name), kind, info)
                if error := api.register_type(addressof(arguments)):
                    return error
        lease = c_int64(1)
        self._leases[addressof(lease)] = lease, call
        arguments = _filled(_StateArguments, frame.context, frame.stage, kind, addressof(lease))
        return api.set_state(addressof(arguments))

    def _after_collection(self, phase: str, info: dict[str, int]) -> None:
        if phase == "stop" and info["generation"] == 2:
            self.free_unused()

    def free_unused(self) -> None:
        for address, (lease, _) in self._leases.copy().items():
            if not lease:
                self._leases.pop(address, None)


_LOCK = threading.Lock()
_targets: list[_Target] = []


def _target() -> _Target:
    with _LOCK:
        if not _targets:
            _targets.append(_Target())
        return _targets[0]


class Call:
    """An executable as XLA calls it. Keep this until XLA has compiled the module that holds it.

    `is_whole` says that the call is all of that module, and `is_jit` that `slicewise.jit` asked.
    `observer` is given the arguments of the first call.
    """

    def __init__(
        self,
        executable: Executable,
        constants: Sequence[np.ndarray],
        is_whole: bool,
        is_jit: bool,
        observer: Observer | None = None,
    ) -> None:
        self._program = program = executable._caller.program
        least, most = _WORK_FOR_THE_BACKGROUND
        is_middling = least <= (program.interface.work or 0) <= most
        self._runs_in_the_background = is_middling and is_whole and not is_jit
        table = type(program.table).from_buffer_copy(program.table)
        count = len(program.interface.parameter_types) - len(constants)
        links, self._donations = [], {}
        for slot, entry in enumerate(program.interface.table):
            if isinstance(entry, Result):
                links.append(_Link(slot, True, entry.leaf))
            elif isinstance(entry, Argument) and entry.number >= count:
                table[slot] = constants[entry.number - count].ctypes.data
            elif isinstance(entry, Argument):
                links.append(_Link(slot, False, entry.number))
                if entry.donated_to is not None:
                    self._donations[entry.number] = entry.donated_to
        array, report = (_Link * len(links))(*links), partial(_report, is_whole, is_jit)
        addresses = addressof(table), addressof(array)
        observe = observer and partial(
            _observe, program.interface.parameter_types[:count], observer
        )
        objects = id(None), id(report), id(observe) if observe else 0
        plan = _Plan(program.address, *addresses, len(links), *objects)
        self._kept = executable, constants, table, array, report, observe, plan
        # XLA passes attributes in the order of their names. An address alone can be used again.
        self._attributes = {"plan": addressof(plan), "serial": secrets.randbits(63)}
        _target().free_unused()
        _target().calls[tuple(self._attributes.values())] = self

    def become_body(self, function: Any) -> None:
        """Fill the empty body of a StableHLO function."""
        operands, types = list(function.entry_block.arguments), list(function.type.results)
        interface, word = self._program.interface, ir.IntegerType.get_signless(64)
        config = {key: ir.IntegerAttr.get(word, value) for key, value in self._attributes.items()}
        with ir.InsertionPoint(function.entry_block):
            aliases = []
            for number, result in self._donations.items():
                if operands[number].type != types[result]:
                    operands[number] = stablehlo.reshape(types[result], operands[number])
                path = [result] if len(types) > 1 else []
                aliases.append(stablehlo.OutputOperandAlias.get(path, number, []))
            if self._runs_in_the_background:
                operands.append(_some_arithmetic())
            call = stablehlo.CustomCallOp(
                types,
                operands,
                _target().name,
                has_side_effect=bool(interface.host_sites or self._program.variables),
                backend_config=ir.DictAttr.get(config),
                api_version=ir.IntegerAttr.get(ir.IntegerType.get_signless(32), _TYPED_FFI),
                operand_layouts=_row_major([each.type for each in operands]),
                result_layouts=_row_major(types),
                output_operand_aliases=ir.ArrayAttr.get(aliases),
            )
            func.ReturnOp(call.results)


def _some_arithmetic() -> Any:
    """XLA runs a program in the background if it counts 1,000 flops, and sees none in a call."""
    ones = stablehlo.constant(ir.DenseElementsAttr.get(np.ones((8, 8), np.float32)))
    (hidden,) = stablehlo.OptimizationBarrierOp([ones]).results
    return stablehlo.dot(hidden.type, hidden, hidden)


def _row_major(types: Sequence[Any]) -> Any:
    orders = (np.arange(getattr(each, "rank", 0))[::-1].copy() for each in types)
    return ir.ArrayAttr.get(
        [ir.DenseIntElementsAttr.get(order, type=ir.IndexType.get()) for order in orders]
    )
