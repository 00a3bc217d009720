"""From a traced function to an executable."""

from __future__ import annotations

from typing import Any

import jax
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import mlir

from slicewise.executable import Executable
from slicewise.hlo.errors import UnsupportedError
from slicewise.hlo.ir import Module
from slicewise.jax_support import callbacks, private
from slicewise.jax_support.private import Lowering
from slicewise.options import Options
from slicewise.runtime.program import Program
from slicewise.source import Source

# A call of a slicewise function under a transformation. Its rules are in `primitive.py`.
call_p = Primitive("slicewise_call")
call_p.multiple_results = True


class _JaxSource(Source):
    """Text from JAX, which is parsed only if the disk cache does not have its code."""

    def __init__(self, lowering: Lowering) -> None:
        self._has_callbacks = bool(lowering.callbacks)
        # `compile` refuses callbacks, so it must not find this text in the cache.
        note = "// Callbacks are external ops.\n" if self._has_callbacks else ""
        super().__init__(text=note + lowering.text)

    def text_to_store(self) -> str:
        if self._has_callbacks:
            raise UnsupportedError(
                "an executable with JAX callbacks cannot be pickled: pickle the jit function"
            )
        return self.text

    @property
    def module(self) -> Module:
        if self._module is None:
            from slicewise.hlo.parser import parse

            module = parse(self.text, "<jax>")
            if self._has_callbacks:
                callbacks.replace_callbacks(module, self.text)
            self._module = module
        return self._module


def lower(traced: Any) -> Lowering:
    """The function's HLO, with the slicewise functions that it calls inlined."""
    return private.lower(traced, {call_p: _inline})


def _inline(context: Any, *operands: Any, jaxpr: Any, options: Options) -> Any:
    return mlir.lower_fun(jaxpr_as_fun(jaxpr), multiple_results=True)(context, *operands)


def trace_jaxpr(jaxpr: Any) -> Any:
    return jax.jit(jaxpr_as_fun(jaxpr)).trace(*jaxpr.in_avals)


def compile_lowering(lowering: Lowering, options: Options) -> Executable:
    externals = callbacks.externals(lowering.callbacks) if lowering.callbacks else None
    return Executable(_JaxSource(lowering), options, externals=externals)


def program_of(executable: Executable) -> Program:
    return executable._caller.program
