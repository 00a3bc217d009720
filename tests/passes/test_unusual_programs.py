"""Long chains, extreme attributes and odd reducers, which generated programs do not reach."""

import numpy as np
import pytest
from support.kernels import kernels, whole
from support.programs import assert_same
from support.schedules import compiled

import slicewise
from slicewise.hlo.errors import UnsupportedError
from slicewise.passes.tuning import tuned


def program(*lines, before=""):
    return "\n".join(["HloModule m", before, "ENTRY e {", *lines, "}"])


def agrees(text, *arrays):
    assert_same(slicewise.compile(text)(*arrays), slicewise.interpret(text, *arrays))


def test_large_uniform_constants_that_were_folded_stay_distinct():
    rows = ",".join("{" + ",".join(str(k) * 4100) + "}" for k in range(4))
    text = program(
        f"c = f32[4,4100] constant({{{rows}}})",
        *(f"s{k} = f32[1,4100] slice(c), slice={{[{k}:{k + 1}],[0:4100]}}" for k in range(4)),
        f"ROOT t = ({','.join(['f32[1,4100]'] * 4)}) tuple(s0, s1, s2, s3)",
    )
    assert [set(row.flat) for row in slicewise.compile(text)()] == [{0}, {1}, {2}, {3}]


def test_a_slice_looks_through_a_long_chain_of_concatenations():
    text = program(
        "x0 = f32[1] parameter(0)",
        "y = f32[1] parameter(1)",
        *(f"x{k + 1} = f32[{k + 2}] concatenate(x{k}, y), dimensions={{0}}" for k in range(400)),
        "ROOT s = f32[1] slice(x400), slice={[0:1]}",
    )
    assert slicewise.compile(text)(np.float32([3]), np.float32([4])) == [3]


def test_the_stride_of_a_single_row_may_be_huge():
    text = program(
        "x = f32[4,300] parameter(0)",
        "s = f32[1,300] slice(x), slice={[1:3:1000000000000],[0:300]}",
        "ROOT t = f32[1,2] slice(s), slice={[0:1:1000000000000],[0:2]}",
    )
    agrees(text, whole(4, 300))


def test_a_long_chain_of_gathers_compiles():
    attrs = (
        "offset_dims={}, collapsed_slice_dims={0}, start_index_map={0}, "
        "index_vector_dim=2, slice_sizes={1}"
    )
    text = program(
        "t = s32[400] parameter(0)",
        "x0 = s32[20,20] parameter(1)",
        *(f"x{k + 1} = s32[20,20] gather(t, x{k}), {attrs}" for k in range(300)),
    )
    positions = np.arange(400, dtype=np.int32)
    agrees(text, np.roll(positions, 7), positions.reshape(20, 20))


def test_a_long_chain_of_shuffles_compiles():
    link = "t{0} = f32[15,14] transpose(x{0}), dimensions={{1,0}}\nx{1} = f32[14,15] reshape(t{0})"
    text = program("x0 = f32[14,15] parameter(0)", *(link.format(k, k + 1) for k in range(30)))
    agrees(text, whole(14, 15))


def test_a_long_chain_of_pads_compiles():
    link = "x{0} = f32[{1},{1},{1},{1}] pad(x{2}, z), padding=1_1x1_1x1_1x1_1"
    text = program(
        "x0 = f32[2,2,2,2] parameter(0)",
        "z = f32[] parameter(1)",
        *(link.format(k + 1, 4 + 2 * k, k) for k in range(18)),
    )
    agrees(text, whole(2, 2, 2, 2), np.float32(9))


def test_an_arm_may_use_the_end_of_a_long_chain_of_broadcasts():
    text = program(
        "x0 = f32[3] parameter(0)",
        "c = pred[] parameter(1)",
        *(f"x{k + 1} = f32[3] broadcast(x{k}), dimensions={{0}}" for k in range(1100)),
        "ROOT r = f32[3] conditional(c, x1100, x1100), true_computation=g, false_computation=g",
        before="g { a = f32[3] parameter(0)\nROOT n = f32[3] negate(a) }",
    )
    agrees(text, whole(3), np.True_)


def test_a_dot_that_a_select_never_takes_is_left_out():
    text = program(
        "a = f32[20,20] parameter(0)",
        "d = f32[20,20] dot(a, a), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
        "t = pred[] constant(true)",
        "b = pred[18,20] broadcast(t), dimensions={}",
        "p = pred[20,20] pad(b, t), padding=1_1x0_0",
        "ROOT s = f32[20,20] select(p, a, d)",
    )
    agrees(text, whole(20, 20))


def test_a_scatter_may_look_up_the_old_value_in_a_table():
    combiner = """f {
      old = s32[] parameter(0)
      new = s32[] parameter(1)
      table = s32[5] constant({3, 0, 4, 1, 2})
      picked = s32[1] dynamic-slice(table, old), dynamic_slice_sizes={1}
      entry = s32[] reshape(picked)
      rest = s32[] remainder(entry, new)
      ROOT sum = s32[] add(rest, entry)
    }"""
    text = program(
        "x = s32[7] parameter(0)",
        "i = s32[200,1] parameter(1)",
        "u = s32[200] parameter(2)",
        "ROOT s = s32[7] scatter(x, i, u), update_window_dims={}, inserted_window_dims={0}, "
        "scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=f",
        before=combiner,
    )
    counts = np.arange(200, dtype=np.int32)
    agrees(text, counts[:7], counts.reshape(200, 1) % 9, counts % 2 + 1)


def test_a_large_sort_in_a_reducer_is_refused():
    functions = """less {
      a = f32[] parameter(0)
      b = f32[] parameter(1)
      ROOT c = pred[] compare(a, b), direction=LT
    }
    f {
      a = f32[] parameter(0)
      b = f32[] parameter(1)
      p = f32[40] broadcast(a), dimensions={}
      q = f32[80] pad(p, b), padding=0_40
      s = f32[80] sort(q), dimensions={0}, to_apply=less
      l = f32[1] slice(s), slice={[79:80]}
      ROOT r = f32[] reshape(l)
    }"""
    text = program(
        "x = f32[300] parameter(0)",
        "z = f32[] constant(0)",
        "ROOT r = f32[] reduce(x, z), dimensions={0}, to_apply=f",
        before=functions,
    )
    with pytest.raises(UnsupportedError, match="in a reducer"):
        slicewise.compile(text)


@pytest.mark.parametrize(
    ("result", "left", "right", "want"), [("f32", 2.0**200, 2.0**-200, 6), ("s32", 0.5, 3.0, 9)]
)
def test_a_dot_is_summed_before_it_is_narrowed(result, left, right, want):
    text = program(
        "a = f64[6] parameter(0)",
        "b = f64[6] parameter(1)",
        f"ROOT d = {result}[] dot(a, b), lhs_contracting_dims={{0}}, rhs_contracting_dims={{0}}",
    )
    assert slicewise.compile(text)(np.full(6, left), np.full(6, right)) == want


def test_the_panels_of_many_different_dots_share_their_stack():
    def stack_bytes(dots):
        attrs = "lhs_contracting_dims={1}, rhs_contracting_dims={1}"
        lines = ["x = f32[48,128] parameter(0)", "s0 = f32[48,48] parameter(1)"]
        for k in range(dots):
            lines += [
                f"a{k} = f32[48,{100 + k}] slice(x), slice={{[0:48],[0:{100 + k}]}}",
                f"d{k} = f32[48,48] dot(a{k}, a{k}), {attrs}",
                f"s{k + 1} = f32[48,48] add(s{k}, d{k})",
            ]
        text, arrays = program(*lines), (whole(48, 128), whole(48, 48))
        with tuned(exact_stack_bytes=0):  # When checked, all kernels are in one function.
            executable = compiled(text, vector_bytes=32, checked=True)
        assert executable.loops.count("panel=") == dots
        assert_same(executable(*arrays), slicewise.interpret(text, *arrays))
        return executable.lowered.interface.stack_bytes

    assert stack_bytes(10) == stack_bytes(2)


def test_a_very_wide_concatenation_is_joined_in_several_kernels():
    names = [f"x{k}" for k in range(513)]
    text = program(
        *(f"{name} = s32[1] parameter({k})" for k, name in enumerate(names)),
        f"ROOT c = s32[513] concatenate({', '.join(names)}), dimensions={{0}}",
    )
    executable, want = slicewise.compile(text), np.arange(513, dtype=np.int32)
    np.testing.assert_array_equal(executable(*want.reshape(513, 1)), want)
    assert max(len(kernel.parameters) for kernel in kernels(executable)) == 256
