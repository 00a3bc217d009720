"""The compiler, from a verified module with static shapes to annotated LLVM IR."""

from __future__ import annotations

from dataclasses import dataclass

from slicewise.buffers.assignment import Assignment
from slicewise.buffers.plan import plan_memory
from slicewise.emitter.emit import emit
from slicewise.emitter.interface import Interface
from slicewise.hlo.ir import Module
from slicewise.loops.kernels import LoopProgram, build_loops
from slicewise.loops.schedule import Scheduler, choose_schedule, schedule_loops
from slicewise.options import Options
from slicewise.passes.alignment import align_matrices
from slicewise.passes.chains import tile_chains
from slicewise.passes.collector import collector_paused
from slicewise.passes.contraction import contract
from slicewise.passes.dots import fit_dots
from slicewise.passes.ensembles import Verdict, tile_ensembles
from slicewise.passes.flatten import flatten
from slicewise.passes.fusion import Fused, fuse
from slicewise.passes.names import Names
from slicewise.passes.planes import store_in_planes
from slicewise.passes.references import forward_references
from slicewise.passes.simplify import simplify
from slicewise.passes.target import Target
from slicewise.runtime.stages import begin


@dataclass(frozen=True)
class Lowered:
    fused: Fused
    loops: LoopProgram
    assignment: Assignment
    llvm_ir: str
    interface: Interface
    verdicts: list[Verdict]  # On each loop: whether it runs in tiles, or why not.


@collector_paused()
def lower(
    module: Module,
    options: Options,
    target: Target,
    *,
    references_may_overlap: bool = False,
    use_blas: bool = True,
    scheduler: Scheduler = choose_schedule,
) -> Lowered:
    begin("simplify")
    names = Names(op.name for op in module.instructions())
    flat = flatten(module, names)
    names.end_inlining()
    flat = forward_references(flat, references_may_overlap)
    flat = simplify(flat, names)
    flat, verdicts = tile_ensembles(flat, names, target, options.runs_user_code)
    flat = store_in_planes(flat, names)
    flat = flat if options.runs_user_code else tile_chains(flat, names, target)
    flat = fit_dots(flat, names, target, use_blas)
    flat = align_matrices(flat, names, target)
    flat = flat if options.runs_user_code else contract(flat, names)  # Policies see plain ops.
    begin("fuse")
    fused = fuse(flat, names, target, options.policies, options.filter, references_may_overlap)
    begin("schedule")
    loops = build_loops(fused.module, target)
    loops = schedule_loops(loops, target, scheduler)
    begin("plan memory")
    plan = plan_memory(fused.module, loops, names, options.donate, references_may_overlap)
    begin("emit")
    llvm_ir, interface = emit(
        module,
        plan,
        target,
        options.alias,
        options.checked,
        references_may_overlap,
        options.flush_denormals,
    )
    return Lowered(fused, loops, plan, llvm_ir, interface, verdicts)
