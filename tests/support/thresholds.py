"""Moves the compiler's thresholds, so that small programs take the paths meant for large ones."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

_EAGER = {
    "emitter.launches.PARALLEL_WORK": 1,
    "emitter.launches.PARALLEL_WORK_ONCE": 1,
    "emitter.launches.INLINE_WEIGHT": {True: 100, False: 0},
    "emitter.loops.TASK_TRIPS": 16,
    "emitter.loops.TAILS_FROM": 1,
    "emitter.scatters.BLOCK": 4,
    "emitter.scatters.STAGED_FROM_COST": 0,
    "emitter.dots.FIRST_CACHE_BYTES": 0,
    "emitter.dots.ROWS_PER_PANEL": 8,
    "passes.kernels.loop_order.TILED_FROM": 1,
    "passes.simplify.sums.TWO_STAGES_FROM": 32,
    "passes.simplify.sums.MOST_CHUNKS": 4,
    "passes.fusion.devices.BUDGET_ONCE": 0,
    "passes.fusion.devices.BUDGET_IN_A_LOOP": 0,
}
_CRAMPED = {
    "buffers.rotation.DOUBLED_OPS": 0,
    "buffers.assignment.STACK_BYTES": 0,
    "emitter.program.ANALYZED_LOOPS": 0,
    "passes.fusion.order.PHASE_OPS": 3,
    "passes.fusion.storage.NEST_OPS": 3,
    "passes.kernels.peeling.GROWTH": 0,
    "passes.kernels.peeling.FREE_EXPRESSIONS": 0,
    "passes.simplify.control_flow.UNROLLED_OPS": 0,
    "passes.simplify.control_flow.SPECULATED_COST": -1,
    "passes.simplify.sums.BLAS_FROM": 1,
}
SETTINGS = {"usual": {}, "eager": _EAGER, "cramped": _CRAMPED}


@contextmanager
def thresholds(setting):
    with ExitStack() as stack:
        for name, value in SETTINGS[setting].items():
            stack.enter_context(patch(f"slicewise.{name}", value))
        yield
