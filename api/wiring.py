"""Gives the core its extensions. Those that are slow to import or need an extra load when used."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from slicewise import extensions, pickling


def _explain(executable: Any, args: Sequence[Any] | None, timing: bool) -> Any:
    from slicewise.report import explain

    return explain(executable, args, timing)


def _stablehlo_to_hlo(text: str, filename: str) -> str:
    from slicewise.jax_support.stablehlo import to_hlo

    return to_hlo(text, filename)


def _numba_type(caller: Any) -> Any:
    from slicewise.numba_support.calls import type_of_executable

    return type_of_executable(caller)


def _jit(function: Callable[..., Any], **keywords: Any) -> Any:
    from slicewise.jax_support.function import jit

    return jit(function, **keywords)


def connect() -> None:
    extensions.explain = _explain
    extensions.reduce = pickling.reduce
    extensions.stablehlo_to_hlo = _stablehlo_to_hlo
    extensions.numba_type = _numba_type
    extensions.jit = _jit
