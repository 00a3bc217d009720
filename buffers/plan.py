"""From a clustered module to its memory plan."""

from __future__ import annotations

from slicewise.analysis.resources import ResourceAliases
from slicewise.buffers.assignment import Assignment, assign
from slicewise.buffers.bufferize import bufferize
from slicewise.buffers.concatenation import place_parts
from slicewise.buffers.parallel_copies import order_copies
from slicewise.buffers.reference_copies import bypass_reference_copies
from slicewise.buffers.rotation import rotate_state
from slicewise.buffers.schedule import schedule
from slicewise.buffers.share import share_cells
from slicewise.hlo.ir import Module
from slicewise.loops.kernels import LoopProgram
from slicewise.passes.names import Names


def plan_memory(
    module: Module, loops: LoopProgram, names: Names, donate: bool, references_may_overlap: bool
) -> Assignment:
    program = bufferize(module, loops, names, donate, references_may_overlap)
    bypass_reference_copies(program)
    share_cells(program)
    place_parts(program)
    schedule(program)
    rotate_state(program)
    order_copies(program)
    return assign(program, ResourceAliases(program.module))
