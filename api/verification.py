"""Checks an executable's memory plan and metadata, independently of what made them."""

from __future__ import annotations

from slicewise.buffers.checker.accesses import accesses_of
from slicewise.buffers.checker.annotations import check_annotations
from slicewise.buffers.checker.layout import Layout
from slicewise.buffers.checker.machine import Machine, Trace
from slicewise.buffers.checker.meaning import Meaning
from slicewise.buffers.checker.sharing import check_sharing
from slicewise.emitter.interface import ENTRY
from slicewise.executable import Executable
from slicewise.hlo.errors import ArgumentError
from slicewise.loops.verifier import verify_loops
from slicewise.pipeline import Lowered, lower
from slicewise.runtime.llvm import host_target


def check_plan(executable: Executable) -> str:
    """Returns a line on what was checked. A CheckError names the instruction, slice and cause."""
    if not isinstance(executable, Executable):
        raise ArgumentError(
            f"expected an executable with static shapes, got {type(executable).__name__}"
        )
    lowered, options = executable.lowered, executable.options
    summary = check_lowered(lowered, options.alias)
    kinds = [role.kind for role in lowered.assignment.program.roles.values()]
    if "reference" in kinds and kinds.count("reference") + kinds.count("variable") > 1:
        variant = lower(executable.module, options, host_target(), references_may_overlap=True)
        check_lowered(variant, options.alias)
        summary += "; also the variant for references that overlap"
    return summary


def check_lowered(lowered: Lowered, alias: str) -> str:
    verify_loops(lowered.loops)
    plan, meaning, trace = lowered.assignment, Meaning(lowered.fused.module), Trace()
    layout = Layout(plan, lowered.interface.references_may_overlap)
    # References that may overlap are tried apart, in one place, and a byte after each other.
    # Each run also has host ops return another of the references that they know.
    staggers, run = (None, 0, 1) if layout.has_overlap else (None,), 0
    while run < max(len(staggers), trace.host_choices):
        Machine(plan.program, meaning, layout, trace, staggers[run % len(staggers)], run).run()
        run += 1
    check_sharing(plan, layout, trace)
    accesses = accesses_of(lowered.llvm_ir, ENTRY)
    pairs = check_annotations(lowered.llvm_ir, accesses, alias, layout, trace)
    return (
        f"ops: {len(trace.used)}, updates in place: {len(trace.in_place)},"
        f" accesses: {len(accesses)}, pairs of claims on common bytes: {pairs}"
    )
