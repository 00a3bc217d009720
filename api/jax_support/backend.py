"""`slicewise.enable`: slicewise as the compiler of whatever JAX runs on one CPU device."""

from __future__ import annotations

import inspect
import math
import re
import time
import warnings
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from traceback import walk_stack
from typing import Any, Self

import jax

from slicewise.hlo.errors import ArgumentError, Error, UnsupportedError
from slicewise.hlo.stacks import Frame, Stack
from slicewise.jax_support import marks, modules, private, routing
from slicewise.jax_support.compilation import Refusal, compile_extract
from slicewise.jax_support.extraction import Extract, extract
from slicewise.jax_support.modules import MAIN
from slicewise.jax_support.private import Request
from slicewise.options import Options

# A program with no loop gains nothing if it has this few ops, or these many on small arrays.
_FEW_OPS = 3
_SOME_OPS, _SMALL_ARRAY = 32, 4096
_FREE_OPS = re.compile(r"(?!stablehlo\.)|.*\.(constant|broadcast_in_dim|reshape|convert|return)$")
_MOST_BYTECODE_KEPT = 1 << 16


def enable(
    everything: bool = False,
    strict: bool = False,
    alias: str = "exact",
    threads: int | None = None,
    flush_denormals: bool = True,
    *,
    keep_arguments: bool = False,
) -> Backend:
    """Compile JAX's programs with slicewise, on every thread, until the result is disabled.

    Args:
        everything: Also compile programs that are too small to gain.
        strict: Raise for a program that slicewise refuses, and do not leave it to XLA.
        alias, threads, flush_denormals: As for `slicewise.compile`.
        keep_arguments: Copy the arguments of each program's first call, so that it can be timed.
    """
    flags = {"everything": everything, "strict": strict, "keep_arguments": keep_arguments}
    for name, value in flags.items():
        if not isinstance(value, bool):
            raise ArgumentError(f"{name} must be True or False, not {value!r}")
    options = Options(alias=alias, threads=threads, flush_denormals=flush_denormals)
    routing.install()
    backend = Backend(options, **flags)
    routing.BACKENDS.append(backend)
    jax.clear_caches()
    return backend


@dataclass
class Compilation:
    """One program that JAX compiled. `seconds` is how long that took."""

    name: str
    compiler: str = "xla"
    reason: str = ""
    seconds: float = 0.0
    _options: Options = field(default_factory=Options, repr=False)
    _extract: Callable[[], Extract] | None = field(default=None, repr=False)
    _caller: Stack = field(default=(), repr=False)
    _arguments: list[Any] | None = field(default=None, repr=False, compare=False)

    def explain(self, timing: bool = False) -> Any:
        """A report on what slicewise makes of the program.

        `timing` runs it, on the arguments that `keep_arguments` kept, or else on seeded ones.
        """
        from slicewise.report import report_on

        if self._extract is None:
            raise UnsupportedError(f"{self.name} cannot be explained: {self.reason}")
        part = self._extract()
        if timing and part.has_callbacks and self._arguments is None:
            raise ArgumentError(
                f"{self.name} has host callbacks, so it can be timed only on the arguments of a "
                "call: use enable(keep_arguments=True)"
            )
        executable = compile_extract(part, self._options)
        return report_on(executable, self._arguments, timing, caller=self._caller)

    def _keep(self, part: Extract, arguments: list[Any]) -> None:
        self._extract, self._arguments = lambda: part, [*arguments, *part.constants]


def _packed(part: Extract) -> Callable[[], Extract]:
    """The extract without its constants and callbacks, which a record must not keep alive."""
    text, facts = zlib.compress(part.text.encode(), level=1), (part.donates, part.has_callbacks)
    return lambda: Extract(zlib.decompress(text).decode(), *facts)


def _put_off(request: Request) -> Callable[[], Extract]:
    """Extracting a single op takes a tenth as long as XLA takes to compile it, so it can wait."""
    bytecode = private.to_bytecode(request.module)
    if request.callbacks or len(bytecode) > _MOST_BYTECODE_KEPT:
        return _packed(extract(request.module, MAIN, request.callbacks))
    return lambda: extract(private.ir.Module.parse(bytecode, private.new_context()), MAIN, ())


class Backend:
    """What `slicewise.enable` returns. Of several, the latest decides, and all keep records."""

    def __init__(
        self, options: Options, everything: bool, strict: bool, keep_arguments: bool
    ) -> None:
        self.programs: list[Compilation] = []
        self._options, self._everything, self._strict = options, everything, strict
        self._keeps_arguments = keep_arguments
        self._causes: dict[str, Compilation] = {}

    def disable(self) -> None:
        """Give JAX back to XLA. What `.lower().compile()` has returned keeps its code."""
        with suppress(ValueError):
            routing.BACKENDS.remove(self)
            jax.clear_caches()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.disable()

    def _compile(self, request: Request) -> Any:
        start, program = time.perf_counter(), Compilation(modules.name_of(request.module))
        frames = walk_stack(inspect.currentframe())
        program._caller = tuple(Frame(each.f_code.co_filename, line) for each, line in frames)[::-1]
        executable = self._by_slicewise(request, program) or routing.compile_as_marked(request)
        program.seconds = time.perf_counter() - start
        for backend in routing.BACKENDS:
            backend.programs.append(program)
        return executable

    def _by_slicewise(self, request: Request, program: Compilation) -> Any:
        """The executable, or None for a program that stays with XLA. The record says why."""
        asked = marks.options_of(program.name)
        if not (asked or request.is_for_this_cpu):
            program.reason = f"it is for another device ({request.client.platform})"
            return None
        gain = "it is a slicewise.jit function" if asked else _gain(request.module)
        gain = gain or ("everything=True" if self._everything else None)
        program.reason = gain or "it is too small to gain"
        program._options = options = asked or self._options
        try:
            routing.require_one_device(len(request.devices))
            if not gain:
                program._extract = _put_off(request)
                return None
            part = extract(request.module, MAIN, request.callbacks)
            program._extract = _packed(part)
            observer = partial(program._keep, part) if self._keeps_arguments else None
            executable = routing.compile_whole(request, part, options, bool(asked), observer)
        except Exception as error:  # Even a fault of slicewise's must not stop the user's program.
            if asked or (gain and self._strict):
                raise
            if gain:
                self._give_up(program, error)
            return None
        program.compiler = "slicewise"
        return executable

    def _give_up(self, program: Compilation, error: Exception) -> None:
        text = str(error) if isinstance(error, Error) else f"slicewise failed with {error!r}"
        program.reason = text.partition("\n")[0]
        cause = error.cause if isinstance(error, Refusal) else program.reason
        if self._causes.setdefault(re.sub(r"\.\d+", "", cause), program) is program:
            message = f"slicewise leaves {program.name} to XLA: {program.reason}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)


def _gain(module: Any) -> str | None:
    """Why the program is worth compiling, if it is."""
    ops = [op for op in modules.operations(module) if not _FREE_OPS.match(op.name)]
    if any(op.name == "stablehlo.while" for op in ops):
        return "it has a loop"
    if len(ops) > _SOME_OPS:
        return f"it has {len(ops)} ops"
    shapes = (getattr(x.type, "shape", ()) for op in ops for x in (*op.operands, *op.results))
    if len(ops) > _FEW_OPS and any(math.prod(shape) > _SMALL_ARRAY for shape in shapes):
        return f"it has {len(ops)} ops on large arrays"
    return None
