"""From IR text to machine code in this process.

Every module gets an LLVM context of its own and every loaded object a symbol table of its own,
and no global option is set, so none of this meets Numba's use of the same library.
llvmlite runs one call at a time, so any thread may use this module. The two long calls run side by
side all the same, each with a target machine that it has to itself.
"""

from __future__ import annotations

import gc
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, lru_cache

from llvmlite import binding

from slicewise.emitter import llvmlite_private
from slicewise.emitter.interface import Effort
from slicewise.passes.target import Target
from slicewise.runtime import system
from slicewise.runtime.forking import delaying_fork
from slicewise.runtime.parts import Part, parts_of

_IDLE_MACHINES: dict[Target, list[binding.TargetMachine]] = {}
_LIBRARY_NUMBERS = itertools.count()
_LIBRARIES_PER_LINKER = 16  # A linker costs a millisecond and 120 KiB.


@cache
def host_target() -> Target:
    """The processor that this process runs on."""
    system.require_native_code()
    features = binding.get_host_cpu_features().flatten()
    triple, cpu = binding.get_process_triple(), binding.get_host_cpu_name()
    return Target(triple, cpu, features, *system.core_caches())


@cache
def target_machine(target: Target, level: int = 2) -> binding.TargetMachine:
    return _new_machine(target, level)


@contextmanager
def _own_machine(target: Target) -> Iterator[binding.TargetMachine]:
    idle = _IDLE_MACHINES.setdefault(target, [])
    try:
        machine = idle.pop()
    except IndexError:
        machine = _new_machine(target, 2)
    yield machine
    idle.append(machine)


def _new_machine(target: Target, level: int) -> binding.TargetMachine:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=level, reloc="pic", codemodel="small"
    )


def parse_ir(ir_text: str, target: Target) -> binding.ModuleRef:
    """The verified module, with the target's triple and data layout."""
    layout = target_machine(target).target_data
    module = llvmlite_private.parse_in_own_context(ir_text)
    module.triple, module.data_layout = target.triple, str(layout)
    module.verify()
    return module


def link_ir(module: binding.ModuleRef, ir_text: str, public: str) -> None:
    """Add the text to the module, of which only `public` can then be seen from outside."""
    other = llvmlite_private.parse_beside(module, ir_text)
    other.triple, other.data_layout = module.triple, module.data_layout
    module.link_in(other)
    for value in (*module.functions, *module.global_variables):
        is_llvms_own = value.name.startswith("llvm.")
        if value.name != public and not value.is_declaration and not is_llvms_own:
            value.linkage = "internal"
    module.verify()


@delaying_fork()
def optimize(ir_text: str, target: Target) -> binding.ModuleRef:
    """What `compile_in_parts` generates its code from, as one module."""
    first, *others = parts_of(ir_text, threads=1)
    module = _optimized(first, target)
    for part in others:
        module.link_in(llvmlite_private.parse_beside(module, str(_optimized(part, target))))
    for function in module.functions:
        if function.visibility is binding.Visibility.hidden:
            function.linkage = "internal"
    return module


def _optimized(part: Part, target: Target) -> binding.ModuleRef:
    module = parse_ir(part.text, target)
    options = binding.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = True
    # The emitter has packed straight-line code itself, and asks for the unrolling it wants.
    options.slp_vectorization = options.loop_unrolling = False
    with _own_machine(target) as machine:
        builder = binding.create_pass_builder(machine, options)
        is_whole = part.effort is Effort.VECTORIZE
        manager = builder.getModulePassManager() if is_whole else _first_passes(part.effort)
        llvmlite_private.run_passes_unlocked(manager, module, builder)
        for function in module.functions if part.effort is Effort.SIMPLIFY else ():
            if not function.is_declaration:
                builder = binding.create_pass_builder(machine, options)  # Each serves one run.
                llvmlite_private.run_passes_unlocked(
                    builder.getFunctionPassManager(), function, builder
                )
    return module


def _first_passes(effort: Effort) -> binding.ModulePassManager:
    manager = binding.create_new_module_pass_manager()
    manager.add_always_inliner_pass()
    manager.add_global_dead_code_eliminate_pass()
    if effort is Effort.TIDY:
        manager.add_sroa_pass()
        manager.add_simplify_cfg_pass()
        manager.add_instruction_combine_pass()
    return manager


def compile_in_parts(ir_text: str, target: Target, threads: int) -> tuple[bytes, ...]:
    """Optimized object files, to be loaded together."""

    def compiled(part: Part) -> bytes:
        module = _optimized(part, target)
        with _own_machine(target) as machine:
            return llvmlite_private.emit_object_unlocked(machine, module)

    parts = parts_of(ir_text, threads)
    waiting = iter(enumerate(parts))

    def take_parts() -> list[tuple[int, bytes]]:
        return [(number, compiled(part)) for number, part in waiting]

    helpers = min(threads, len(parts)) - 1
    with delaying_fork(), ThreadPoolExecutor(max(helpers, 1), "slicewise compiler") as pool:
        later = [pool.submit(take_parts) for _ in range(helpers)]
        done = take_parts()
        if not all(future.done() for future in later):
            gc.collect(0)  # The compiler's garbage would be collected next, with nothing beside it.
        done += [each for future in later for each in future.result()]
    return tuple(code for _, code in sorted(done))


def object_code(module: binding.ModuleRef, target: Target, level: int = 2) -> bytes:
    """A position-independent object file. Code generation alters the module."""
    return target_machine(target, level).emit_object(module)


def assembly(module: binding.ModuleRef, target: Target) -> str:
    return target_machine(target).emit_assembly(module)


@lru_cache(maxsize=1)
def _linker(_generation: int) -> binding.LLJIT:
    """A linker keeps 9 KiB of each library that it has unloaded, so it is replaced now and then.

    Each library keeps its own linker alive.
    """
    target_machine(host_target())
    return binding.create_lljit_compiler(use_jit_link=True)


def load(
    code: bytes | Sequence[bytes], imports: Mapping[str, int], exports: Iterable[str]
) -> binding.ResourceTracker:
    """Link object files. The result maps `exports` to addresses, valid while it lives.

    A symbol that is not in `imports` is looked for in the process, as `memcpy` is.
    """
    library = binding.JITLibraryBuilder().add_current_process()
    for each in [code] if isinstance(code, bytes) else code:
        library.add_object_img(each)
    for name, address in imports.items():
        library.import_symbol(name, address)
    for name in exports:
        library.export_symbol(name)
    number = next(_LIBRARY_NUMBERS)
    return library.link(_linker(number // _LIBRARIES_PER_LINKER), f"slicewise.{number}")
