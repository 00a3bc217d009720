"""Decides who compiles each program of JAX's, and builds the module that XLA gets in its place."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from slicewise.jax_support import ffi, marks, modules, private
from slicewise.jax_support.compilation import Refusal, compile_extract
from slicewise.jax_support.extraction import Extract, extract
from slicewise.jax_support.modules import MAIN
from slicewise.jax_support.private import Request
from slicewise.options import Options

BACKENDS: list[Any] = []  # What `slicewise.enable` has returned and is not yet disabled.


def install() -> None:
    ffi.check_version()
    private.intercept_compilation(_route)


def _route(request: Request) -> Any:
    latest = BACKENDS[-1:]
    return latest[0]._compile(request) if latest else compile_as_marked(request)


def compile_as_marked(request: Request) -> Any:
    """What `slicewise.jit` has marked goes to slicewise, and the rest to XLA."""
    module, callbacks, device_count = request.module, request.callbacks, len(request.devices)
    if options := marks.options_of(modules.name_of(module)):
        require_one_device(device_count)
        return compile_whole(request, extract(module, MAIN, callbacks), options, is_jit=True)
    names = modules.functions(module)
    marked = {name: options for name in names if (options := marks.options_of(name))}

    def call(name: str) -> ffi.Call:
        part = extract(module, name, callbacks, device_count)
        executable = compile_extract(part, marked[name])
        return ffi.Call(executable, part.constants, is_whole=False, is_jit=True)

    return _with_calls(request, marked, call) if marked else request.leave_to_xla()


def compile_whole(
    request: Request,
    part: Extract,
    options: Options,
    is_jit: bool,
    observer: ffi.Observer | None = None,
) -> Any:
    def call(_: str) -> ffi.Call:
        executable = compile_extract(part, options)
        return ffi.Call(executable, part.constants, is_whole=True, is_jit=is_jit, observer=observer)

    if is_jit and (waiter := ffi.WAITER.get()):
        waiter.compiled_code_may_fail = part.has_callbacks or options.checked
    return _with_calls(request, [MAIN], call)


def require_one_device(count: int) -> None:
    if count > 1:
        raise Refusal("not supported: a function that is sharded over several devices")


def _with_calls(request: Request, names: Collection[str], call: Callable[[str], ffi.Call]) -> Any:
    """XLA's executable for the module in which each of these functions is one custom call."""
    if not request.is_for_this_cpu:
        raise Refusal(f"not supported: a program for another device ({request.client.platform})")
    calls = []
    with modules.edited_copy(request.module) as outer:
        for name, function in modules.functions(outer).items():
            if name in names:
                modules.clear_body(function)
        modules.drop_unused_functions(outer)  # What only these functions call is inlined in them.
        for name, function in modules.functions(outer).items():
            if name in names:
                calls.append(call(name))
                calls[-1].become_body(function)
    return request.compile_instead(outer)
