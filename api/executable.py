"""A compiled program with static shapes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from slicewise import extensions
from slicewise.hlo.ir import Module, copy_module
from slicewise.hlo.variables import DEFAULT_VARIABLES, Variables
from slicewise.options import Options
from slicewise.passes.collector import collector_paused
from slicewise.runtime import cache, llvm
from slicewise.runtime.caller import Caller
from slicewise.runtime.forking import cached_attribute, delaying_fork
from slicewise.runtime.host import Externals
from slicewise.runtime.program import Binary, Bindings
from slicewise.runtime.stages import begin, timed_stages
from slicewise.runtime.threads import default_threads
from slicewise.source import Source

Lower: TypeAlias = Callable[..., Any]  # The signature of `slicewise.pipeline.lower`.


class Executable:
    """Call it with one argument for each parameter. `slicewise.compile` makes these."""

    # With `__call__` as a slot, Python finds each instance's own built-in and runs no frame.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]

    @delaying_fork()
    @collector_paused()
    def __init__(
        self,
        module: Module | Source,
        options: Options,
        lower: Lower | None = None,
        *,
        variables: Variables | None = None,
        externals: Externals | None = None,
    ) -> None:
        """`module` is verified and has its signatures bound. `lower` replaces the pipeline."""
        source = module if isinstance(module, Source) else Source(module=copy_module(module))
        self._build = build = _Build(source, options, lower)
        self._bindings = Bindings(
            options.threads,
            DEFAULT_VARIABLES if variables is None else variables,
            None if externals is None else dict(externals),
            options.flush_denormals,
        )
        overlapping = partial(build.binary, references_may_overlap=True)
        with timed_stages() as self._stage_seconds:
            binary = build.binary()
            begin("load")
            self._caller = Caller(binary, self._bindings, overlapping)
        self.__call__ = self._caller.function()

    @property
    def options(self) -> Options:
        return self._build.options

    @property
    def variables(self) -> Variables:
        """The store behind the program's `variable` ops."""
        return self._bindings.variables

    @cached_attribute
    def module(self) -> Module:
        """A copy of the program, before any pass."""
        return copy_module(self._build.source.module)

    @property
    def lowered(self) -> Any:
        """The pipeline's output. After a hit in the disk cache it is computed when asked for."""
        return self._build.lowered

    @property
    def assignment(self) -> Any:
        """Where each value lives."""
        return self.lowered.assignment

    @property
    def loops(self) -> str:
        """The loops of each kernel as they are scheduled, with the reasons."""
        from slicewise.loops.printer import print_loops

        return print_loops(self.lowered.loops)

    @property
    def llvm_ir(self) -> str:
        """The annotated IR, as emitted."""
        return self.lowered.llvm_ir

    @cached_attribute
    def optimized_ir(self) -> str:
        return str(llvm.optimize(self.llvm_ir, llvm.host_target()))

    @cached_attribute
    def assembly(self) -> str:
        target = llvm.host_target()
        return llvm.assembly(llvm.optimize(self.llvm_ir, target), target)

    @property
    def arena_bytes(self) -> int:
        """All temporary memory of one call, the stack arrays of all threads included."""
        interface = self._caller.program.interface
        helpers = (self.options.threads or default_threads()) - 1
        return interface.arena_size + interface.stack_bytes + helpers * interface.task_stack_bytes

    def explain(self, *args: Any, timing: bool = True) -> Any:
        """A report on why the program is fast or slow, for these arguments or seeded ones."""
        return extensions.explain(self, args or None, timing)

    @cached_attribute
    def _numba_type_(self) -> Any:
        """Numba asks for this when it meets an executable in a function that it compiles."""
        return extensions.numba_type(self._caller)

    def __reduce__(self) -> tuple[Any, ...]:
        text = self._build.source.text_to_store()
        return extensions.reduce(text, self.options, self.variables, self._bindings.externals)

    def __repr__(self) -> str:
        interface = self._caller.program.interface
        parameters = ", ".join(map(str, interface.parameter_types))
        return f"<executable ({parameters}) -> {interface.result_type}>"


class _Build:
    """Turns the source into binaries, by way of the disk cache."""

    def __init__(self, source: Source, options: Options, lower: Lower | None) -> None:
        self.source, self.options = source, options
        self._replacement = lower
        self._lowered: Any = None

    @property
    def lowered(self) -> Any:
        if self._lowered is None:
            self._lowered = self._lower()
        return self._lowered

    @delaying_fork()
    def binary(self, *, references_may_overlap: bool = False) -> Binary:
        begin("cache")
        is_standard = self._replacement is None
        slot = _slot(self.source, self.options, references_may_overlap) if is_standard else None
        binary = slot.read() if slot else None
        if binary is None:
            begin("parse")
            names = tuple(each.name for each in self.source.module.entry.parameters)
            lowered = (
                self._lower(references_may_overlap=True) if references_may_overlap else self.lowered
            )
            begin("LLVM")
            threads = self.options.threads or default_threads()
            code = llvm.compile_in_parts(lowered.llvm_ir, llvm.host_target(), threads)
            binary = Binary(code, lowered.interface, names)
            if slot:
                slot.write(binary)
        return binary

    @delaying_fork()
    def _lower(self, **variant: bool) -> Any:
        lower = self._replacement or _standard_lower()
        return lower(self.source.module, self.options, llvm.host_target(), **variant)


def _standard_lower() -> Lower:
    from slicewise.pipeline import lower  # A warm start never loads the compiler.

    return lower


def is_cached(source: Source, options: Options) -> bool:
    """Whether this text has been compiled before, and so is known to be a valid program."""
    slot = _slot(source, options, references_may_overlap=False)
    return slot is not None and slot.is_filled()


def _slot(source: Source, options: Options, references_may_overlap: bool) -> cache.Slot | None:
    if options.runs_user_code:
        return None
    return cache.slot_for(lambda: [source.text, repr(options), repr(references_may_overlap)])
