"""From a memory plan to LLVM IR, and what a caller has to know about it."""

from __future__ import annotations

from slicewise.buffers.assignment import Assignment
from slicewise.emitter.interface import PARALLEL, Argument, Constant, Interface, Result, Variable
from slicewise.emitter.llvmlite_private import dismantle
from slicewise.emitter.program import ProgramEmitter
from slicewise.hlo.ir import Module
from slicewise.hlo.types import RefType, TokenType, TupleType, Type, leaves
from slicewise.passes.flatten import stored_leaves
from slicewise.passes.target import Target

NAMED_IN_A_MEMORY_ERROR = 5


def emit(
    source: Module,
    plan: Assignment,
    target: Target,
    alias: str,
    checked: bool,
    references_may_overlap: bool,
    flush_denormals: bool = False,
) -> tuple[str, Interface]:
    emitter = ProgramEmitter(plan, target, alias, checked)
    emitter.emit()
    if flush_denormals:  # Or LLVM would test a number's bits where the code compares it with zero.
        emitter.set_attribute("denormal-fp-math", "preserve-sign,preserve-sign")
    work, is_fixed = emitter.work.of(plan.program.module.entry)
    tenants = [(c.name, s.size) for c, s in plan.places.items() if s.allocation is plan.arena]
    declared = (each for each in emitter.module.functions if each.is_declaration)
    in_routines = emitter.memory.routine_stack_bytes
    interface = Interface(
        parameter_types=tuple(parameter.type for parameter in source.entry.parameters),
        result_type=_as_values(source.entry.root.type),
        table=(*_table(source, plan), *map(Constant, emitter.constants.values())),
        arena_size=plan.arena.size,
        stack_bytes=emitter.main.stack_bytes + emitter.launcher.outlined_stack_bytes + in_routines,
        task_stack_bytes=max(emitter.launcher.task_stack_bytes, in_routines),
        largest_values=tuple(sorted(tenants, key=lambda each: -each[1])[:NAMED_IN_A_MEMORY_ERROR]),
        work=work if is_fixed else None,
        is_parallel=PARALLEL in emitter.module.globals,
        references_may_overlap=references_may_overlap,
        library_symbols=tuple(each.name for each in declared if each.name.endswith("_")),
        host_sites=tuple(emitter.launcher.host_sites),
        check_sites=tuple(emitter.memory.check_sites),
    )
    llvm_ir = str(emitter.module)
    emitter.annotator.accesses.clear()
    dismantle(emitter.module)
    return llvm_ir, interface


def _as_values(type_: Type) -> Type:
    """A reference that the program returns arrives as a copy of its contents."""
    if isinstance(type_, TupleType):
        return TupleType(tuple(map(_as_values, type_.elements)))
    return type_.array if isinstance(type_, RefType) else type_


def _table(source: Module, plan: Assignment) -> list[Argument | Variable | Result]:
    results = [leaf for _, leaf in leaves(source.entry.root.type)]
    leaf_of = [k for k, leaf in enumerate(results) if not isinstance(leaf, TokenType)]
    given = [(p, path) for p in source.entry.parameters for path, _ in stored_leaves(p.type)]
    entries: list[Argument | Variable | Result] = []
    for cell, role in plan.program.roles.items():
        leaf = None if role.result is None else leaf_of[role.result]
        if role.origin is None:
            entries.append(Result(leaf_of[role.result or 0], cell.array))
        elif role.kind == "variable":
            attrs = role.origin.attrs
            device = attrs.get("device") or ""
            entries.append(Variable(attrs["name"], attrs["container"], device, cell.array))
        else:
            parameter, path = given[role.origin.attrs["number"]]
            is_reference, tag = role.kind == "reference", role.origin.attrs["tag"]
            number = parameter.attrs["number"]
            entries.append(
                Argument(parameter.name, number, path, cell.array, is_reference, tag, leaf)
            )
    return entries
