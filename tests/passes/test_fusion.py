"""Which ops share a kernel, and the reasons for those that do not."""

import numpy as np
from support.kernels import agreed, all_opcodes, kernels, loop_bodies, opcodes, whole
from support.thresholds import thresholds

import slicewise
from slicewise.analysis import Constraints, Policy
from slicewise.passes.tuning import tuned

X, Y, GRID = whole(1000), whole(1000, seed=1), whole(40, 50)


def reasons(executable):
    return " ".join(refusal.reason for refusal in executable.lowered.fused.refusals)


def test_a_chain_of_elementwise_ops_touches_memory_once():
    exe = agreed(lambda b, x, y: abs(x * y - 3) + b.maximum(x, y), X, Y)
    assert len(kernels(exe)) == 1
    assert exe.arena_bytes == 0


def test_producers_fuse_into_reductions_gathers_scatters_and_updates():
    at = np.arange(200, dtype=np.int32)[::-1].copy()
    for function in [
        lambda b, x, i: (x * x).sum(),
        lambda b, x, i: x[i * 2] + 1,
        lambda b, x, i: x.at[i + 1].add(i.astype("f32") * 2),
        lambda b, x, i: x.at[100:300].set(abs(i).astype("f32")),
    ]:
        assert len(kernels(agreed(function, X, at), "loops")) == 1


def test_siblings_over_one_space_are_one_loop_with_several_results():
    (kernel,) = kernels(agreed(lambda b, x: (x.sum(axis=1), (x * x).max(axis=1), -x), GRID))
    assert len(kernel.root.operands) == 3


def test_reductions_of_different_axes_stay_apart_and_say_so():
    exe = agreed(lambda b, x: (x.sum(axis=0), x.sum(axis=1)), GRID)
    assert len(kernels(exe)) == 2
    assert "different axes" in reasons(exe)


def test_a_cheap_value_is_recomputed_and_an_expensive_one_is_stored():
    def differences(function):
        return lambda b, x: (lambda y: y[2:] - y[1:-1] + y[:-2])(function(b, x))

    assert len(kernels(agreed(differences(lambda b, x: -x), X))) == 1
    exe = agreed(differences(lambda b, x: b.floor(b.exp(x))), X)
    assert len(kernels(exe)) == 2
    assert "costs more than storing" in reasons(exe)


def test_repeated_stencils_do_not_multiply_the_code():
    def function(b, x):
        for _ in range(24):
            x = b.maximum(x[1:], x[:-1])
        return x

    assert agreed(function, X).llvm_ir.count(" = load ") < 300


def test_elementwise_ops_after_a_dot_are_in_its_kernel():
    exe = agreed(lambda b, x, w: b.maximum(x @ w + 1, 0), GRID, whole(50, 32))
    assert len(kernels(exe)) == 1


def test_small_arrays_of_any_shapes_share_one_kernel_in_registers():
    exe = agreed(lambda b, m, v: (m.T @ (m @ v)).sum() + m[1, 2], whole(3, 4), whole(4))
    assert len(kernels(exe, "registers")) == len(kernels(exe)) == 1


def test_a_large_dot_goes_to_blas():
    x = whole(512, 512)
    with tuned(blas_from=512**3):
        exe = agreed(lambda b, x: x.T @ x, x)
    assert len(kernels(exe, "library")) == len(kernels(exe)) == 1


def test_a_thin_dot_computes_its_own_factors():
    exe = agreed(lambda b, x, y: (x * x) @ y, whole(300, 200), whole(200, 20))
    assert len(kernels(exe)) == 1


def test_a_loop_multiplies_by_one_copy_of_a_transposed_matrix():
    def function(b, x, w):
        return b.for_loop(0, 3, lambda _, x: b.minimum(x @ w.T, 2), x)

    exe = agreed(function, whole(200, 40), whole(40, 40))
    (body,) = loop_bodies(exe)
    assert "transpose" in all_opcodes(exe)
    assert not any("transpose" in opcodes(*op.called) for op in body.instructions)


class Everything(Policy):
    def match(self, op, results):
        return Constraints()


def test_an_op_that_the_filter_refuses_is_a_kernel_alone():
    exe = agreed(lambda b, x: -abs(-x) * 2, X, filter=lambda op: op.opcode != "abs")
    (alone,) = [kernel for kernel in kernels(exe) if "abs" in opcodes(kernel)]
    assert opcodes(alone) == ["parameter", "abs", "tuple"]
    assert "refused" in reasons(exe)


def test_a_veto_of_the_users_keeps_kernels_apart_with_its_reason():
    class Pairs(Everything):
        def veto(self, earlier, later):
            return "two is enough" if len(earlier.members) + len(later.members) > 2 else None

    exe = agreed(lambda b, x, y: abs(-(abs(-x) - y)) - y, X, Y, policies=[Pairs()])
    assert len(kernels(exe)) == 3
    assert "two is enough" in reasons(exe)


def test_ops_placed_on_different_devices_stay_apart():
    text = """ENTRY main {
      x = f32[1000] parameter(0)
      a = f32[1000] negate(x), device="first"
      ROOT b = f32[1000] abs(a), device="second"
    }"""
    exe = slicewise.compile(text)
    np.testing.assert_array_equal(exe(X), abs(X))
    assert len(kernels(exe)) == 2


def test_a_long_loop_multiplies_by_an_aligned_copy_of_a_small_argument():
    def recurrence(trips):
        return lambda b, w, x: b.for_loop(0, trips, lambda i, h: b.clip(h @ w, -3, 3), x)

    weights, start = whole(32, 32), whole(32)
    assert agreed(recurrence(100), weights, start).arena_bytes >= weights.nbytes
    assert agreed(recurrence(10), weights, start).arena_bytes < weights.nbytes


def test_a_kernel_in_registers_is_cut_by_its_size_and_each_part_keeps_its_constants():
    def chain(b, x):
        for _ in range(40):
            x = b.maximum(-x, -2)
        return x

    with thresholds("cramped"):
        exe = agreed(chain, whole(4))
    assert len(kernels(exe)) > 1
    assert "too long to compile" in reasons(exe)
    assert "constant" not in opcodes(exe.lowered.fused.module.entry)


def test_a_small_array_that_is_indexed_by_data_is_stored_and_says_so():
    exe = agreed(lambda b, x, i: (-x)[i] + 1, whole(20), np.int32(7))
    assert len(kernels(exe, "registers")) == 2
    assert "read by address" in reasons(exe)


TWO_REFERENCES = """ENTRY main {
  r = ref<f32[4]> parameter(0)
  s = ref<f32[4]> parameter(1)
  a = f32[4] read-ref(r)
  b = f32[4] negate(a)
  w = () write-ref(r, b)
  c = f32[4] read-ref(s)
  ROOT d = f32[4] add(b, c)
}"""


def test_only_effects_that_conflict_keep_their_order():
    exe, x = slicewise.compile(TWO_REFERENCES), np.arange(4, dtype=np.float32)
    assert len(kernels(exe)) == 1  # The read of s has moved ahead of the write of r.
    np.testing.assert_array_equal(exe(x.copy(), x + 10), [10] * 4)
    shared = x.copy()
    np.testing.assert_array_equal(exe(shared, shared), -2 * x)
