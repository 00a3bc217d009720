"""The cost model: it chooses a list of rewrites for each nest, and keeps its reasons.

Every choice follows from the shapes and the target. None depends on the number of threads.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from slicewise.loops.kernels import Kernel, LoopProgram
from slicewise.loops.schedule.borders import peel_borders
from slicewise.loops.schedule.innermost import finish_innermost_loops
from slicewise.loops.schedule.layout import share_indices, simplify_indices, walk_in_strips
from slicewise.loops.schedule.lookahead import fetch_rows_ahead
from slicewise.loops.schedule.nest import Nest
from slicewise.loops.schedule.scatters import avoid_masks, share_places, stage_updates
from slicewise.loops.schedule.sums import schedule_sums
from slicewise.loops.schedule.threads import share_among_threads
from slicewise.loops.schedule.transposes import transpose_in_registers
from slicewise.passes.target import Target
from slicewise.passes.tuning import tuning

Scheduler = Callable[[Nest], None]


def choose_schedule(nest: Nest) -> None:
    simplify_indices(nest)
    if nest.guard is not None:
        if not share_places(nest):
            stage_updates(nest)
    elif nest.summed:
        schedule_sums(nest)
        transpose_in_registers(nest)
    elif not (transpose_in_registers(nest) or share_indices(nest)):
        walk_in_strips(nest)
    share_among_threads(nest)
    peel_borders(nest)
    finish_innermost_loops(nest)
    if nest.guard is not None:
        avoid_masks(nest)
    fetch_rows_ahead(nest)


def schedule_loops(
    program: LoopProgram, target: Target, scheduler: Scheduler = choose_schedule
) -> LoopProgram:
    def scheduled(kernel: Kernel) -> Kernel:
        nests = [
            Nest(kernel.build, (each,), target, kernel.in_a_loop, is_one_of_many)
            for each in kernel.body
        ]
        for nest in nests:
            scheduler(nest)
        body = tuple(statement for nest in nests for statement in nest.finished())
        return replace(kernel, body=body, reasons=[each for n in nests for each in n.reasons])

    distinct = {kernel.form: kernel for kernel in program.values()}
    is_one_of_many = sum(len(k.body) for k in distinct.values()) > tuning().nests_for_llvm
    done = {form: scheduled(kernel) if kernel.body else kernel for form, kernel in distinct.items()}
    return {op: replace(done[k.form], computation=k.computation) for op, k in program.items()}
