"""Moves the compiler's thresholds, so that small programs take the paths meant for large ones."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from slicewise.passes.tuning import tuned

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
}
_CRAMPED = {
    "passes.kernels.peeling.GROWTH": 0,
    "passes.kernels.peeling.FREE_EXPRESSIONS": 0,
}
_TUNED = {
    "usual": {},
    "eager": {"scalar_budget_once": 0, "scalar_budget_in_a_loop": 0},
    "cramped": {
        "doubled_ops": 0,
        "stack_bytes": 0,
        "analyzed_loops": 0,
        "phase_ops": 3,
        "nest_ops": 3,
        "unrolled_loop_ops": 0,
        "speculated_cost": -1,
        "blas_from": 1,
    },
}
SETTINGS = {"usual": {}, "eager": _EAGER, "cramped": _CRAMPED}


@contextmanager
def thresholds(setting):
    with ExitStack() as stack, tuned(**_TUNED[setting]):
        for name, value in SETTINGS[setting].items():
            stack.enter_context(patch(f"slicewise.{name}", value))
        yield
