"""Runs a program as a C caller would: from its library, with only the header to go by."""

import ctypes
import re

import numpy as np

import slicewise
from slicewise.hlo.types import ELEMENT_TYPES
from slicewise.runtime import llvm
from slicewise.runtime.blas import routine_address
from slicewise.runtime.program import aligned_bytes

_PARAMETER = re.compile(r"\*(?:arg(\d+)|result(\d+))\w*, /\* (\w+)\[([\d,]*)\](.*) \*/")


def run_exported(module, path, arguments, **options):
    """The leaves of the result, for a program whose parameters are arrays.

    An object file is linked in this process, with SciPy's LAPACK, and so needs no C compiler.
    """
    binary, header = slicewise.export(module, path, name="model", **options)
    text, arrays, results = header.read_text(), [], {}
    for number, leaf, element, shape, remark in _PARAMETER.findall(text):
        if number:
            arrays.append(arguments[int(number)])
            if donated := re.search(r"holds result (\d+)", remark):
                results[int(donated[1])] = arrays[-1]
        else:
            sizes = [int(size) for size in shape.split(",") if size]
            arrays.append(np.empty(sizes, ELEMENT_TYPES[element].dtype))
            results[int(leaf)] = arrays[-1]
    arena = aligned_bytes(int(re.search(r"MODEL_ARENA_BYTES (\d+)", text)[1]))
    pointers = [ctypes.c_void_p(each.ctypes.data) for each in (*arrays, arena)]
    if binary.suffix == ".so":
        assert ctypes.CDLL(binary).model_run(*pointers) == 0
    else:
        routines = re.findall(r"\b[sdcz][a-z0-9]+_\b", text.partition("Link with")[2])
        code = llvm.load(
            binary.read_bytes(), {r: routine_address(r) for r in routines}, ["model_run"]
        )
        assert ctypes.CFUNCTYPE(ctypes.c_int)(code["model_run"])(*pointers) == 0
    return [results[leaf] for leaf in sorted(results)]
