"""A program's machine code, loaded and described to the native runtime."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np

from slicewise.emitter.interface import (
    ARENA_ALIGNMENT,
    ENTRY,
    Argument,
    Constant,
    Interface,
    Result,
    Variable,
)
from slicewise.hlo.errors import CheckError, Error
from slicewise.hlo.types import F32, F64, ArrayType, Path, TupleType, Type, leaves
from slicewise.hlo.variables import Variables
from slicewise.runtime import host, llvm, threads
from slicewise.runtime.blas import routine_address, thread_controls
from slicewise.runtime.native import records
from slicewise.runtime.native.library import library
from slicewise.runtime.native.memory import SMALLEST_POOLED
from slicewise.runtime.native.records import Failure, NodeKind
from slicewise.runtime.system import cpus_before_binding

# Below this much work, some microseconds, taking the GIL back can cost more than the call.
_WORK_WORTH_THE_GIL = 50_000
_MOST_ARGUMENTS_ON_THE_STACK = 2048
_LARGEST_REQUEST = 1 << 62
# The buffer protocol's letters, where they are not just NumPy's one. Item sizes are checked too.
_FORMATS = {"s64": (b"l", b"q"), "u64": (b"L", b"Q"), "c64": (b"Zf",), "c128": (b"Zd",), "bf16": ()}


@dataclass(frozen=True)
class Binary:
    """All that it takes to run a program: what the compiler makes and the disk cache holds."""

    code: tuple[bytes, ...]  # Object files.
    interface: Interface
    parameter_names: tuple[str, ...]


@dataclass(frozen=True)
class Bindings:
    """What a program is tied to in this process."""

    threads: int | None
    variables: Variables
    externals: host.Externals | None
    flush_denormals: bool


class Program:
    """Owns the code, the idle arena, and everything that `record` points to."""

    def __init__(self, binary: Binary, bindings: Bindings) -> None:
        self.interface = interface = binary.interface
        self._kept: list[Any] = []
        runtime = library()
        routines = {symbol: routine_address(symbol) for symbol in interface.library_symbols}
        if routines:
            runtime.process.get_blas_threads, runtime.process.set_blas_threads = thread_controls()
        self._code = llvm.load(binary.code, runtime.services | routines, [ENTRY])

        entries = list(enumerate(interface.table))
        self._slots = {(e.number, e.path): slot for slot, e in entries if isinstance(e, Argument)}
        self._unused_slot = len(entries)  # Takes the pointers that the code has no use for.
        # For each leaf of the parameters; None for a token, or for an array that is not passed.
        self.arguments = [self._argument(*key) for key in self._parameter_leaves()]
        self.variables: list[np.ndarray] = []
        self.table = self._table(bindings.variables)
        self.result_types = [type_ for _, type_ in leaves(interface.result_type)]
        self.shares_references = any(
            host.takes_references(site) or host.returns_references(site)
            for site in interface.host_sites
        )
        self.record = self._record(bindings)
        self.address = ctypes.addressof(self.record)
        self._run_prepared = runtime.python_function("run_prepared", self.address)
        weakref.finalize(self, _free_arena, self.record).atexit = False

    def run(self, arrays: Sequence[np.ndarray], replaced: Sequence[np.ndarray]) -> Any:
        """Run on an array for each of `arguments`, which the guard has made fit."""
        if not self.shares_references:
            return self._run_prepared(None, 0, *arrays)
        # An external op may keep a reference into the arena, so this one is never reused.
        try:
            arena = aligned_bytes(self.record.arena_size)
        except MemoryError:
            raise _no_arena(self.interface) from None
        keepsakes = host.Keepsakes([self, arena, *arrays], replaced)
        return self._run_prepared(keepsakes, arena.ctypes.data, *arrays)

    def _record(self, bindings: Bindings) -> records.ProgramRecord:
        interface = self.interface
        parameters = [self._parameter(*key) for key in self._parameter_leaves()]
        spans = [records.Span(a.ctypes.data, a.ctypes.data + a.nbytes, 1) for a in self.variables]
        thread_count = 1
        if interface.is_parallel or interface.library_symbols:
            thread_count = bindings.threads or threads.default_threads()
        if interface.is_parallel and thread_count > 1:
            library().let_workers_use(cpus_before_binding())
        is_short = interface.work is not None and interface.work < _WORK_WORTH_THE_GIL
        return records.ProgramRecord(
            entry=self._code[ENTRY],
            threads=thread_count,
            float_mode=library().float_modes.chosen(bindings.flush_denormals),
            releases_gil=interface.is_parallel or not is_short,
            pools_results=any(
                isinstance(entry, Result) and entry.type.bytes >= SMALLEST_POOLED
                for entry in interface.table
            ),
            table=ctypes.addressof(self.table),
            table_size=ctypes.sizeof(self.table),
            parameters=self._array(records.Parameter, parameters),
            parameter_count=len(parameters),
            variables=self._array(records.Span, spans),
            variable_count=len(spans),
            takes_arguments_directly=self._takes_arguments_directly(),
            needs_guard=bool(spans) or any(each.is_written for each in parameters),
            result=self._array(records.Node, [self._result_node()]),
            arena_size=min(interface.arena_size, _LARGEST_REQUEST),
            run_site=self._object(partial(host.run_site, interface.host_sites, bindings.externals)),
            raise_failure=self._object(partial(_raise_failure, interface)),
        )

    def _parameter_leaves(self) -> list[tuple[int, Path]]:
        types = enumerate(self.interface.parameter_types)
        return [(number, path) for number, type_ in types for path, _ in leaves(type_)]

    def _argument(self, number: int, path: Path) -> Argument | None:
        if (number, path) not in self._slots:
            return None
        entry = self.interface.table[self._slots[number, path]]
        assert isinstance(entry, Argument)
        return entry

    def _parameter(self, number: int, path: Path) -> records.Parameter:
        argument, type_ = self._argument(number, path), self.interface.parameter_types[number]
        if argument is not None:
            type_ = argument.type
        if not isinstance(type_, ArrayType):
            return records.Parameter(slot=self._unused_slot, rank=-1)  # No array fits this.
        element = type_.element
        letters = _FORMATS.get(element.name, (element.dtype.char.encode(),))
        formats = [self._array(ctypes.c_uint8, [*each, 0]) for each in letters] or [0]
        parameter = records.Parameter(
            slot=self._slots.get((number, path), self._unused_slot),
            is_written=argument is not None and is_written(argument),
            dtype=id(element.dtype),
            item_size=element.bytes,
            rank=type_.rank,
            shape=self._array(ctypes.c_int64, type_.shape),
            size=type_.bytes,
            format=formats[0],
            other_format=formats[-1],
        )
        if not type_.rank:
            parameter.takes_float, parameter.takes_int = element in (F32, F64), element.is_integer
            if element.is_integer:
                limits = np.iinfo(element.dtype)
                parameter.lowest, parameter.highest = limits.min, min(limits.max, 2**63 - 1)
        return parameter

    def _takes_arguments_directly(self) -> bool:
        return (
            len(self.arguments) <= _MOST_ARGUMENTS_ON_THE_STACK
            and not self.shares_references
            and not any(isinstance(each, TupleType) for each in self.interface.parameter_types)
            and all(
                self.result_types[argument.donated_to] == argument.type
                for argument in self.arguments
                if argument and argument.donated_to is not None
            )
        )

    def _table(self, variables: Variables) -> ctypes.Array[ctypes.c_int64]:
        table = (ctypes.c_int64 * (self._unused_slot + 1))()
        for slot, entry in enumerate(self.interface.table):
            if isinstance(entry, Variable):
                cell = variables.cell(entry.name, entry.container, entry.device, entry.type)
                self.variables.append(cell)
                table[slot] = cell.ctypes.data
            elif isinstance(entry, Constant):
                memory = aligned_bytes(entry.array.nbytes)
                memory.view(entry.array.dtype).reshape(entry.array.shape)[...] = entry.array
                self._kept.append(memory)
                table[slot] = memory.ctypes.data
        return table

    def _result_node(self) -> records.Node:
        slots = {e.leaf: n for n, e in enumerate(self.interface.table) if isinstance(e, Result)}
        donors = {
            argument.donated_to: position
            for position, argument in enumerate(self.arguments)
            if argument and argument.donated_to is not None
        }
        leaf_nodes = []
        for leaf, type_ in enumerate(self.result_types):
            if not isinstance(type_, ArrayType):
                node = records.Node(NodeKind.TOKEN)
            elif leaf in donors:
                node = records.Node(NodeKind.ARGUMENT, slot=donors[leaf])
            else:
                node = records.Node(NodeKind.ARRAY, type_.rank)
                node.items = self._array(ctypes.c_int64, type_.shape)
                node.dtype, node.slot = id(type_.element.dtype), slots.get(leaf, self._unused_slot)
            leaf_nodes.append(node)
        return self._nested(self.interface.result_type, iter(leaf_nodes))

    def _nested(self, type_: Type, leaf_nodes: Iterator[records.Node]) -> records.Node:
        if not isinstance(type_, TupleType):
            return next(leaf_nodes)
        parts = [self._nested(element, leaf_nodes) for element in type_.elements]
        return records.Node(NodeKind.TUPLE, len(parts), self._array(records.Node, parts))

    def _array(self, item_type: Any, items: Sequence[Any]) -> int:
        self._kept.append((item_type * len(items))(*items))
        return ctypes.addressof(self._kept[-1])

    def _object(self, function: Callable[..., Any]) -> int:
        self._kept.append(function)
        return id(function)


def is_written(argument: Argument) -> bool:
    return argument.is_reference or argument.donated_to is not None


def aligned_bytes(size: int) -> np.ndarray:
    memory = np.empty(size + ARENA_ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ARENA_ALIGNMENT :][:size]


def _free_arena(record: records.ProgramRecord) -> None:
    library().give_block(record.idle_arena)


def _no_arena(interface: Interface) -> MemoryError:
    largest = ", ".join(f"{name} ({size:,} bytes)" for name, size in interface.largest_values)
    return MemoryError(
        f"cannot allocate the arena of {interface.arena_size:,} bytes; "
        f"its largest values are {largest}"
    )


def _raise_failure(interface: Interface, failure: int, site: int, offset: int) -> NoReturn:
    if failure == Failure.NO_ARENA:
        raise _no_arena(interface)
    if failure == Failure.VIOLATION:
        raise CheckError(
            f"an access left its slice: {interface.check_sites[site]}, at byte offset {offset}"
        )
    raise Error(f"the program stopped with status {site}")
