"""A CPU compiler for array programs that tells LLVM exactly which accesses can meet."""

import importlib
from typing import TYPE_CHECKING, Any

from slicewise import analysis, buffers, wiring
from slicewise.buffers.slices import Allocation, Slice
from slicewise.compiler import compile
from slicewise.emitter.scopes import AliasScopes
from slicewise.executable import Executable
from slicewise.hlo.builder import Builder
from slicewise.hlo.builder.tracing import make_op
from slicewise.hlo.errors import (
    ArgumentError,
    CheckError,
    ConstraintError,
    Error,
    LimitError,
    ParseError,
    ShapeError,
    UnsupportedError,
)
from slicewise.hlo.externals import register_op
from slicewise.hlo.ir import Module
from slicewise.hlo.variables import Variables
from slicewise.reading import interpret, parse

if TYPE_CHECKING:
    from slicewise.exporting import export as export
    from slicewise.jax_support.backend import enable as enable
    from slicewise.jax_support.function import jit as jit
    from slicewise.numba_support import njit as njit
    from slicewise.report import explain as explain

wiring.connect()

__version__ = "0.1.0"

__all__ = [
    "AliasScopes",
    "Allocation",
    "ArgumentError",
    "Builder",
    "CheckError",
    "ConstraintError",
    "Error",
    "Executable",
    "LimitError",
    "Module",
    "ParseError",
    "ShapeError",
    "Slice",
    "UnsupportedError",
    "Variables",
    "analysis",
    "buffers",
    "compile",
    "interpret",
    "make_op",
    "parse",
    "register_op",
]

# These are slow to import or need an extra, and so are loaded when first used.
# They are not in `__all__`, so that `import *` needs no extra.
_LAZY = {
    "enable": "slicewise.jax_support.backend",
    "explain": "slicewise.report",
    "export": "slicewise.exporting",
    "jit": "slicewise.jax_support.function",
    "njit": "slicewise.numba_support",
}


def __dir__() -> list[str]:
    return [*globals(), *_LAZY]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'slicewise' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)
