"""Builds the native runtime, or finds it in the disk cache, and loads it once."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from slicewise.emitter.interface import BLAS_THREADS, HOST, PARALLEL, POLL, VIOLATION
from slicewise.runtime import cache, llvm, system
from slicewise.runtime.capsules import new_capsule
from slicewise.runtime.float_mode import SWAP, float_modes
from slicewise.runtime.forking import delaying_fork
from slicewise.runtime.native import blas_threads, entry, memory, services, team
from slicewise.runtime.native.assembler import assemble
from slicewise.runtime.native.layouts import confirm_layouts, numpy_functions, numpy_sorts
from slicewise.runtime.native.records import Process, PyDataMemHandler, PyMethodDef

_DEFINITIONS: tuple[Callable[..., None], ...] = (
    *memory.DEFINITIONS,
    *team.DEFINITIONS,
    *services.DEFINITIONS,
    *blas_threads.DEFINITIONS,
    *entry.DEFINITIONS,
)
_FASTCALL_WITH_KEYWORDS = 0x0082
_FORGIVEN_NANOSECONDS = 500_000  # More than waking a worker takes, and less than a time slice.
_HANDLER_CAPSULE = b"mem_handler"

_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))
_keep_forever = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))


class Library:
    """The loaded runtime. Index it by a function's name for the address."""

    def __init__(self) -> None:
        confirm_layouts()
        self.process = Process(
            none=id(None), ndarray=id(np.ndarray), float_type=id(float), int_type=id(int)
        )
        self.process.main_thread = threading.main_thread().ident
        self.process.forgiven = _FORGIVEN_NANOSECONDS
        self.float_modes = float_modes(llvm.host_target().triple)
        self.process.usual_float_mode = self.float_modes.keeping
        imports = {"process": ctypes.addressof(self.process), **numpy_functions()}
        self._code = llvm.load(_object_code(), imports, [each.__name__ for each in _DEFINITIONS])
        if status := ctypes.CFUNCTYPE(ctypes.c_int)(self["prepare_teams"])():
            raise OSError(status, "slicewise cannot create a key for thread-local data")
        self.services = {
            name: self[name] for name in (PARALLEL, POLL, HOST, VIOLATION, BLAS_THREADS)
        } | numpy_sorts()
        self.give_block = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(self["give_block"])
        self._methods = {
            name: PyMethodDef(b"executable", self[name], _FASTCALL_WITH_KEYWORDS)
            for name in ("call_checked", "run_prepared")
        }
        allocators = (self[f"array_{name}"] for name in ("malloc", "calloc", "realloc", "free"))
        self._handler = PyDataMemHandler(b"slicewise", b"\1", 0, *allocators)
        self._capsule = new_capsule(ctypes.addressof(self._handler), _HANDLER_CAPSULE, None)
        self.process.pool_handler = id(self._capsule)
        # Workers do not survive a fork, so they end before it and start again when needed.
        end_own_team = ctypes.CFUNCTYPE(None)(self["end_own_team"])
        system.at_fork(before=end_own_team, after_in_child=self._in_child)
        # A result may be freed after this module has gone, while the interpreter shuts down.
        _keep_forever((self, _HANDLER_CAPSULE))

    def __getitem__(self, name: str) -> int:
        return self._code[name]

    def python_function(self, name: str, bound: object) -> Callable[..., Any]:
        """The native function as a built-in whose first parameter is `bound`."""
        return _new_function(ctypes.addressof(self._methods[name]), bound, None)

    def let_workers_use(self, cpus: Collection[int]) -> None:
        """New workers run on these, and not only where the thread that starts them may."""
        if cpus and not self.process.worker_cpus:
            size = (max(cpus) // 64 + 1) * 8
            mask = sum(1 << cpu for cpu in cpus).to_bytes(size, "little")
            self._cpus = ctypes.create_string_buffer(mask)
            self.process.worker_cpus = ctypes.addressof(self._cpus)
            self.process.worker_cpus_bytes = size

    def _in_child(self) -> None:
        """The thread that forked is the main one now, and the calls of all others are gone."""
        process = self.process
        process.main_thread = threading.get_ident()
        if process.blas_users:
            set_threads = ctypes.PYFUNCTYPE(None, ctypes.c_int)(process.set_blas_threads)
            set_threads(process.usual_blas_threads)
        process.blas_lock = process.blas_users = 0


_loaded: list[Library] = []
_loading = threading.RLock()


def library() -> Library:
    with delaying_fork(), _loading:
        if not _loaded:
            _loaded.append(Library())
        return _loaded[0]


def _object_code() -> bytes:
    slot = cache.slot_for(lambda: ["the native runtime"])
    code = slot.read() if slot else None
    if code is None:
        # Optimizing would add more to a cold start than it could save in a million calls.
        target = llvm.host_target()
        text = assemble(_DEFINITIONS, **{SWAP: float_modes(target.triple).swap_ir})
        code = llvm.object_code(llvm.parse_ir(text, target), target, level=0)
        if slot:
            slot.write(code)
    return code
