"""Decides who compiles each program of JAX's, and builds the module that XLA gets in its place."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from slicewise.jax_support import ffi, marks, modules, private
from slicewise.jax_support.compilation import Refusal, compile_extract
from slicewise.jax_support.extraction import extract
from slicewise.jax_support.modules import MAIN
from slicewise.jax_support.private import Request
from slicewise.options import Options

# What `slicewise.enable` has switched on. The last one makes the executable.
HANDLERS: list[Callable[[Request], Any]] = []


def install() -> None:
    ffi.check_version()
    private.intercept_compilation(_route)


def _route(request: Request) -> Any:
    (handle,) = HANDLERS[-1:] or [compile_as_marked]
    return handle(request)


def compile_as_marked(request: Request) -> Any:
    """What `slicewise.jit` has marked goes to slicewise, and the rest to XLA."""
    if options := marks.options_of(modules.name_of(request.module)):
        if waiter := ffi.WAITER.get():
            waiter.compiled_code_may_fail = bool(request.callbacks) or options.checked
        return compile_whole(request, options, is_jit=True)
    names = modules.functions(request.module)
    marked = {name: options for name in names if (options := marks.options_of(name))}
    return _compile_functions(request, marked, is_jit=True) if marked else request.leave_to_xla()


def compile_whole(request: Request, options: Options, is_jit: bool = False) -> Any:
    require_one_device(len(request.devices))
    return _compile_functions(request, {MAIN: options}, is_jit)


def require_one_device(count: int) -> None:
    if count > 1:
        raise Refusal("not supported: a function that is sharded over several devices")


def _compile_functions(request: Request, chosen: Mapping[str, Options], is_jit: bool) -> Any:
    if not request.is_for_this_cpu:
        raise Refusal(f"not supported: a program for {request.devices[0]!r}")
    calls = []
    with modules.edited_copy(request.module) as outer:
        for name, function in modules.functions(outer).items():
            if name in chosen:
                modules.clear_body(function)
        modules.drop_unused_functions(outer)  # Those that only chosen ones call are inlined.
        for name, function in modules.functions(outer).items():
            if name in chosen:
                part = extract(request.module, name, request.callbacks, len(request.devices))
                executable = compile_extract(part, chosen[name])
                calls.append(ffi.Call(executable, part.constants, name == MAIN, is_jit))
                calls[-1].become_body(function)
    return request.compile_instead(outer)
