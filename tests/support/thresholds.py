"""Moves the compiler's thresholds, so that small programs take the paths meant for large ones."""

from slicewise.passes.tuning import tuned

_EAGER = {
    "parallel_work_in_a_loop": 1,
    "parallel_work_once": 1,
    "shared_routine_work": 1,
    "shortest_vector_sort": 2,
    "vector_batch": 1,
    "longest_fft_line": 6,
    "largest_radix": 5,
    "task_work": 1,
    "task_trips": 16,
    "inline_weight_in_a_loop": 100,
    "inline_weight_once": 0,
    "tails_from": 1,
    "narrow_positions_from": 0,
    "nests_for_llvm": 0,
    "vectorized_from_work": 10,
    "simplified_lines": 200,
    "staged_updates": 4,
    "staged_from_cost": 0,
    "transposed_from": 1,
    "strip": 4,
    "planes_from_reuse": 1,
    "points_in_a_plane": 1,
    "fitted_dot": 1,
    "copied_from_reuse": 4,
    "packed_from_reuse": 1,
    "masked_from_cost": 0,
    "chained_from_caches": 1e-4,
    "chain_tile_caches": 1e-4,
    "spared_share": 0,
    "large_from_weight": 0,
    "shared_from_weight": 0,
    "work_of_a_call": 0,
    "part_size": 1,
    "longest_block": 10,
    "work_per_cold_launch": 0,
    "cold_from_launches": 12,
    "vectorized_alone_from_work": 20,
    "outlined_from_work": 50,
    "chain": 2,
    "shared_chain": 4,
    "dot_chain": 3,
    "scalar_budget_once": 0,
    "scalar_budget_in_a_loop": 0,
}
_CRAMPED = {
    "doubled_ops": 0,
    "hot_trip_work": 0,
    "stack_bytes": 0,
    "analyzed_loops": 0,
    "phase_ops": 3,
    "nest_ops": 3,
    "unrolled_loop_ops": 0,
    "speculated_cost": -1,
    "fitted_dot": 1,
    "blas_from": 1,
    "looped_factorization": 4,
    "looped_solve": 4,
    "blocked_side": 5,
    "least_block": 2,
    "blas_shortest_side": 4,
    "complex_blas_from": 1,
    "longest_vector_sort": 0,
    "peeled_growth": 0,
    "peeled_expressions": 0,
    "scratch_bytes": 256,
    "row_vectors": 0,
}
_TILED = {"fewest_members": 2, "inner_members": 4, "work_per_moved_element": 0}
_TILED |= {"tiled_from_work": 0, "whole_state_bytes": 0}
SETTINGS = {
    "usual": {},
    "eager": _EAGER | _TILED | {"lane_elements": 12},
    "cramped": _CRAMPED | _TILED | {"selected_options": 0, "selected_updates": 0},
    "tiled": _TILED | {"parallel_work_once": 1, "fewest_tiles": 1, "tile_chunks": 3},
}


def thresholds(setting):
    return tuned(**SETTINGS[setting])
