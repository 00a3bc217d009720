"""Every number that trades one cost for another. Any value of one gives a right program.

Sizes that follow from the processor are in `target.py`. A test varies these with `tuned`, so that
small programs take the paths that are meant for large ones.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Tuning:
    # Expanding ops.
    looped_factorization: int = 32  # The longest side of a matrix factorized without LAPACK,
    looped_solve: int = 48  # and of one that is solved with.
    unrolled_matrix_elements: int = 100  # A smaller batch of matrices is not worth a loop.
    vector_batch: int = 16  # Matrices that it takes to fill vectors across the batch.
    lane_matrix_side: int = 16  # The shorter side of one that is decomposed in a lane of those,
    lane_matrix_elements: int = 512  # and its elements, of which a block stays in the caches.
    shared_routine_work: int = 60_000  # In a batch of rows or matrices that threads share,
    routine_tasks: int = 32  # as at most so many tasks, each with a workspace of its own.
    library_slowness: int = 10  # On a small matrix, LAPACK takes as long as so many times its work.
    threaded_library_work: int = 1 << 26  # In one call that is left to the library's own threads,
    threaded_library_batch: int = 8  # unless there are so many calls.
    blocked_side: int = 256  # From here on, threads share one Cholesky factorization or solve.
    least_block: int = 64  # Rows or right-hand sides in one piece. BLAS copies a matrix for each,
    most_block: int = 224  # so they are this large where that leaves enough pieces.
    shortest_vector_sort: int = 9  # A shorter row does not repay the call of NumPy's sort,
    longest_vector_sort: int = 1 << 26  # and on a longer one Ctrl-C would wait too long for it.
    largest_radix: int = 257  # An FFT with a larger prime factor becomes a convolution.
    longest_fft_line: int = 4096  # A longer one is folded into a matrix,
    fft_lines: int = 8  # and so is one that has fewer neighbours to fill the lanes of a vector.
    fft_batch_bytes: int = 1 << 20  # Of lines that are convolved all at once, not one by one.
    literal_scan_steps: int = 100  # A running total of no more steps stays in registers.

    # Simplifying.
    folded_elements: int = 256  # In a constant that is worked out while compiling.
    unrolled_loop_ops: int = 600  # In all the trips of a `while` that is written out,
    unrolled_loop_elements: int = 64  # and in the largest of its arrays.
    speculated_cost: int = 48  # Of an arm that costs less than a mispredicted branch.
    counted_trips: int = 100_000  # Of a loop that is run to find its trip count.
    listed_rows: int = 1 << 20  # Of loop state that is shown to be overwritten row by row,
    deepest_index: int = 8  # and the ops between the loop's counter and the row.
    narrow_positions_from: int = 1024  # Elements in which an extreme is found with 32-bit indices.
    forwarding_search: int = 64  # Ops that one search for a write looks at before it gives up.
    fitted_dot: int = 1 << 14  # Multiplications in a dot whose operands are worth rearranging.
    copied_from_reuse: int = 160  # Uses of each element, from which one copy beats many panels,
    packed_from_reuse: int = 8  # and from which narrow numbers are packed into words.
    planes_from_reuse: int = 16  # Uses of each point that repay a copy of the points in planes,
    points_in_a_plane: int = 16  # if there are so many.
    blas_from: int = 1 << 31  # Multiplications in one matrix product; below, the tiled kernel wins,
    blas_shortest_side: int = 16  # as it does for thin matrices.
    complex_blas_from: int = 1 << 11
    aligned_from_bytes: int = 1 << 11  # A matrix that a loop multiplies by gets an aligned copy,
    aligned_from_trips: int = 64  # which so many trips repay.

    # Running chains and ensembles in tiles.
    chained_from_caches: float = 4  # How often an array fills the second cache before it is tiled,
    chain_tile_caches: float = 0.25  # and how much of that cache a tile of it should take.
    spared_share: float = 0.75  # Of the bytes of a chain's results, that it has to spare.
    fewest_members: int = 8  # A shorter axis is not worth tiles,
    inner_members: int = 32  # and inside another batch it takes so many to fill the lanes alone.
    tiled_from_work: int = 4_000  # In the whole ensemble.
    whole_state_bytes: int = 1 << 14  # Of a batch that may as well stay whole on one thread.
    axes_tried: int = 24  # Of the arrays in a loop's state.
    assumed_trips: int = 32  # Of a loop whose trips depend on data.
    neighbours_share: int = 2  # The ops around a loop that join it may have so many times its work.
    routine_cost: int = 8  # For each element that a routine or a scatter takes.
    long_row: int = 32  # Elements of one member that fill vectors without other members.
    work_per_moved_element: int = 12  # That repays taking such rows out of the batch,
    streaming_advantage: int = 6  # or so many times more if the batch's own vectors are full.
    lane_elements: int = 128  # In a member's largest array, if members are to lie in lanes.
    interleaved_vectors: int = 4  # In one tile, as long as
    fewest_tiles: int = 8  # there are so many tiles to share.
    tile_chunks: int = 256  # How often threads come for more tiles, at most.
    selected_options: int = 8  # Up to here, a lane's own index picks among vectors, not memory.
    selected_updates: int = 64  # Elements times updates of a scatter that becomes selects.

    # Fusing. LLVM's time grows faster than the size of a basic block or of a loop's body.
    register_elements: int = 128  # No larger array is taken apart into its elements.
    selected_elements: int = 4  # Up to here, an index from data picks among registers, not memory.
    scalar_budget_once: int = 5_000  # Scalar operations in a computation that runs once,
    scalar_budget_in_a_loop: int = 16_000  # and in one whose loop repays the time to compile more.
    phase_operations: int = 6_000  # Scalar operations in one straight-line kernel,
    phase_ops: int = 2_000  # and the ops that they come from.
    awaited_readers: int = 32  # Of a value, that an update in place may wait for.
    siblings_tried: int = 8  # Earlier users of a value that each user tries to join.
    unrolled_reduce: int = 9  # Terms of a reduction that is written out,
    unrolled_dot: int = 4  # and of a dot.
    joined_parts: int = 256  # In one concatenation.
    nest_ops: int = 256  # In one loop nest,
    choice_ops: int = 16  # where a pad or a concatenation counts as so many.
    nest_arrays: int = 24  # More streams than this defeat the prefetcher and the registers.
    copies_in_a_nest: int = 32  # Of one op, at different indices.
    nested_steps: int = 32  # Tests and divisions inside one another, which take recursion.
    division_steps: int = 4  # What a reshape counts as: LLVM takes exponential time on divisions.
    cheap_cost: int = 4  # Of a value that each of its users may as well compute again.
    tile_columns: int = 64  # A dot reads each factor again for about so many of its products,
    fused_factor_uses: int = 2  # and computes it itself if that is at most so often.
    hazard_search: int = 400  # Ops that are searched for a read of what an update overwrites.

    # Scheduling loops. Work is counted in additions.
    parallel_work_in_a_loop: int = 100_000  # Starting the threads takes about a microsecond,
    parallel_work_once: int = 300_000  # and outside a loop their caches are cold too.
    dot_discount: int = 16  # A dot in registers does so many times more work in the same time.
    task_work: int = 8192  # The least in one task,
    task_trips: int = 256  # which cuts an innermost loop at a multiple of any vector.
    enough_tasks: int = 64
    few_tasks: int = 8  # With fewer results than this to share out, threads share the terms.
    # A float sum loses digits with the length of a chain of additions, so long ones are regrouped.
    # A total takes so many terms, or twice as many if that ends the sum.
    chain: int = 32
    shared_chain: int = 128  # Where LLVM deals the terms out to several totals.
    dot_chain: int = 128  # A tile of a dot, for which starting anew costs more.
    latency: int = 4  # Cycles until a multiply-add's result is ready.
    line_cycles: float = 3  # To fetch a line from beyond the first cache, with others under way.
    tile_slack: float = 0.025  # How much slower a tile of a dot may be if it is smaller,
    tile_slack_cycles: int = 100_000  # up to this much in all.
    scratch_bytes: int = 1 << 16  # In one tile, on the stack.
    row_vectors: int = 12  # In a row of totals that stays in registers.
    small_body: int = 24  # Expressions in a loop that waits for its totals, not for its terms.
    costly_term: int = 24  # The work of a term from which two vectors of totals are enough.
    short_loop: int = 8  # Fewer trips than this do not repay a loop.
    unrolled_expressions: int = 400  # In all the trips of such a loop.
    interleaved_cost: int = 400  # A larger body has enough to do, and takes long to compile twice.
    work_of_a_gather: int = 4  # For each strided access, up to which a loop stays scalar.
    nests_for_llvm: int = 4  # In a program with more, plain loops are written in vectors too.
    negligible_share: int = 128  # A loop with under one in so many of its nest's work is scalar.
    masked_from_cost: int = 32  # Of a trip that hardly notices the cost of a mask.
    tails_from: int = 64  # Trips in a nest whose last few of each row are worth a vector.
    transposed_from: int = 4096  # Fewer elements stay in the first cache, however they are read.
    transposed_piece_bytes: int = 512  # Of a row of a large source, read before the next rows,
    transposed_rows: int = 256  # and how many of those, if rows of the result clash in a cache.
    strip: int = 16  # Rows of a transposed array that are read side by side.
    peeled_growth: int = 4  # How many times the code of a loop may grow when it is cut in pieces,
    peeled_expressions: int = 200  # beyond this much.
    thin_border: int = 16  # In a piece under this share of its loop, inner loops stay whole.
    staged_updates: int = 128  # Of a scatter, that are worked out before they are applied,
    staged_from_cost: int = 18  # if each costs this much.
    lookahead: int = 16  # Trips between asking for a row that data picks and using it,
    lookahead_from_caches: float = 2  # if the rows fill the first cache so often.
    shortest_fetched_row: int = 64  # Bytes. The processor overlaps many trips with shorter rows,
    longest_fetched_row: int = 384  # and sees for itself where a longer one goes on.
    widest_pack_bytes: int = 32  # In straight-line code, wider shuffles cost more than they save.

    # Planning memory.
    stack_bytes: int = 1 << 16  # Of small arrays on the stack.
    hoisted_readers: int = 8  # Of a value, that are moved ahead of a writer to spare a copy.
    copy_search: int = 200  # Ops that are searched before a reference's copy is kept.
    doubled_ops: int = 400  # In the kernels of a loop body that is written twice.
    borrowers: int = 64  # How many of the largest cells try the results' memory before the arena.
    greedy_bytes_per_block: int = 16  # Another greedy packing is tried if it might save this much.
    searched_from_bytes: int = 8192  # Fewer wasted bytes than this are not searched for.
    packing_budget: int = 500_000  # In the units of `generation_cost`, for one call of `pack`.
    fewest_generations: int = 8  # A search that cannot afford so many is not started.
    population: int = 32  # Candidates in one generation of that search,
    parents: int = 8  # how many of them breed,
    mutations: int = 3  # and how many blocks of each, on average, get a random push.

    # Emitting.
    inline_weight_once: int = 800  # Of kernels in the main function, before more are outlined.
    inline_weight_in_a_loop: int = 12_000  # Only code in a loop gains from being inline.
    hot_trip_work: int = 100_000  # A loop with longer trips counts as code that runs once.
    simplified_lines: int = 3_000  # Of a main function. A longer one is only tidied.
    large_from_weight: int = 800  # Of a program whose equal kernels share functions,
    shared_from_weight: int = 24  # and of such a kernel,
    work_of_a_call: int = 1_000  # unless it is in a loop and does less than this.
    outlined_from_work: int = 20_000  # Of a kernel that always has a function of its own,
    vectorized_alone_from_work: int = 2_000  # and of one that is left to the vectorizer.
    vectorized_from_work: int = 200  # In a large program, smaller kernels do without it.
    work_per_cold_launch: int = 20_000  # Of a program whose main function gets no effort at all.
    cold_from_launches: int = 30  # With so many, even its small kernels are moved out for that.
    longest_block: int = 400  # Lines. Across calls, the register allocator takes quadratic time.
    part_size: int = 120  # Lines of IR to be tidied that repay another thread of LLVM.
    optimized_line: int = 2  # One that gets more effort takes as long as so many,
    vectorized_loop: int = 100  # and a loop that is to be vectorized as so many.
    inlined_math: int = 32  # Calls in one straight-line kernel. More would only slow the compiler.
    unbranched_extrema: int = 8  # So many in such a kernel are kept from becoming branches.
    densely_packed_cost: int = 4  # From this cost on, a step fills its vectors despite shuffles.
    spelled_bytes: int = 4096  # A larger constant is handed over at run time, not put in the IR.
    shared_product_work: int = 1 << 19  # Multiplications in the products that threads share.
    product_tile: int = 3 << 17  # Elements of the result in one call of BLAS,
    product_call_work: int = 1 << 30  # and multiplications, which Ctrl-C has to wait for.
    fft_tile_bytes: int = 512 << 10  # Of the stack, for the lines that are transformed at a time.
    solve_bytes: int = 256  # Of each row of a wide right-hand side, solved at a time.
    exact_stack_bytes: int = 1 << 18  # Beyond it, scratch comes in few sizes, so that it is shared.
    # Where each loop counts on from the last, LLVM's strength reduction takes exponential time.
    # After so many loops with unknown trip counts, the counters of further ones are hidden from it.
    analyzed_loops: int = 16
    hidden_from_work: int = 150  # In a trip of a scalar loop whose counter is hidden too.

    # Numba's functions. The ratios are over `numba.njit`, on Zen 5.
    inlined_callee_lines: int = 4000  # Of IR, with what it calls. This bounds the time to compile.
    work_per_scattered_access: int = 2  # With less arithmetic, vectors ran at 0.7 to 0.95.
    accesses_saved: int = 2  # With one fewer in a loop, kernels ran at 0.94 to 1.12.
    # So many run while one step of a recurrence does. Loops with fewer ran at 0.83 to 1.14.
    instructions_per_carried_step: int = 12


_CURRENT = ContextVar("tuning", default=Tuning())  # noqa: B039 (it is frozen)
tuning = _CURRENT.get


@contextmanager
def tuned(**changes: Any) -> Iterator[None]:
    """Compile with other values on this thread, until the block ends."""
    token = _CURRENT.set(replace(tuning(), **changes))
    try:
        yield
    finally:
        _CURRENT.reset(token)
