"""Confirms that CPython's and NumPy's objects are laid out as the native code reads them."""

from __future__ import annotations

import ctypes
import platform
import struct
import sys
from collections.abc import Iterator

import numpy as np

from slicewise.emitter.interface import NUMPY_SORTS
from slicewise.hlo.errors import UnsupportedError
from slicewise.hlo.types import ELEMENT_TYPES
from slicewise.runtime.capsules import capsule_pointer
from slicewise.runtime.native import records

# Positions in NumPy's table of C functions, which are the same for one version of its ABI.
_NUMPY_ABI, _ABI_VERSION, _DEFAULT_HANDLER = 0x02000000, 0, 306
_FUNCTIONS_OF_DTYPE, _QUICKSORT = 365, 33  # The second is a position among those functions.
_NUMPY_FUNCTIONS = {
    "PyArray_NewFromDescr": 94,
    "PyArray_EquivTypes": 182,
    "PyDataMem_SetHandler": 304,
}


def confirm_layouts() -> None:
    for what, holds in _assumptions():
        if not holds:
            raise UnsupportedError(
                f"slicewise cannot run programs in {platform.python_implementation()} "
                f"{platform.python_version()} with NumPy {np.__version__}, "
                f"because it does not know their {what}"
            )


def numpy_functions() -> dict[str, int]:
    return {name: _numpy_entry(position) for name, position in _NUMPY_FUNCTIONS.items()}


def numpy_sorts() -> dict[str, int]:
    return {symbol: _sort_of(ELEMENT_TYPES[name].dtype) for name, symbol in NUMPY_SORTS.items()}


def _sort_of(dtype: np.dtype) -> int:
    signature = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_size_t), ctypes.py_object)
    return signature(_numpy_entry(_FUNCTIONS_OF_DTYPE))(dtype)[_QUICKSORT]


def _assumptions() -> Iterator[tuple[str, bool]]:
    """In an order in which no pointer is followed until it is known to be one."""
    yield "objects", sys.implementation.name == "cpython" and sys.maxsize == 2**63 - 1
    number = 0.1
    seen = records.PyFloat.from_address(id(number))
    yield "layout of an object", seen.type == id(float)
    yield "layout of a float", struct.pack("q", seen.bits) == struct.pack("d", number)
    abi_version = ctypes.PYFUNCTYPE(ctypes.c_uint)(_numpy_entry(_ABI_VERSION))
    yield "table of C functions", abi_version() == _NUMPY_ABI
    array = np.zeros((3, 5), np.float32)
    yield "layout of an array", _array_is_as_read(array)
    yield "layout of a buffer", _buffer_is_as_read(array)
    capsule = ctypes.py_object.from_address(_numpy_entry(_DEFAULT_HANDLER)).value
    handler = records.PyDataMemHandler.from_address(capsule_pointer(capsule))
    yield "layout of an allocator", (handler.name, handler.version) == (b"default_allocator", b"\1")
    yield "functions that sort", all(numpy_sorts().values())


def _numpy_entry(position: int) -> int:
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    return ctypes.cast(capsule_pointer(capsule), ctypes.POINTER(ctypes.c_size_t))[position]


def _array_is_as_read(array: np.ndarray) -> bool:
    seen, flags = records.PyArray.from_address(id(array)), records.PLAIN | records.WRITEABLE
    fields = seen.data, seen.rank, seen.dtype, seen.flags & flags
    expected = array.ctypes.data, array.ndim, id(array.dtype), flags
    return fields == expected and _has_shape(seen.shape, array)


def _buffer_is_as_read(array: np.ndarray) -> bool:
    get = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p, ctypes.c_int)
    release = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyBuffer_Release", ctypes.pythonapi))
    seen, beyond = room = (records.PyBuffer * 2)()
    get(("PyObject_GetBuffer", ctypes.pythonapi))(array, room, records.CONTIGUOUS_WITH_FORMAT)
    fields = seen.data, seen.item_size, seen.rank, any(bytes(beyond))
    is_as_read = (
        fields == (array.ctypes.data, array.itemsize, array.ndim, False)
        and _has_shape(seen.shape, array)
        and ctypes.string_at(seen.format) == array.dtype.char.encode()
    )
    release(room)
    return is_as_read


def _has_shape(address: int, array: np.ndarray) -> bool:
    return tuple((ctypes.c_int64 * array.ndim).from_address(address)) == array.shape
