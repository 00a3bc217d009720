"""Checks the module that each stage of the pipeline hands on."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import numpy as np

from slicewise import pipeline
from slicewise.hlo.ir import Computation
from slicewise.hlo.parser import parse
from slicewise.hlo.verifier import verify
from slicewise.loops.affine import Quotient
from slicewise.loops.expressions import closure, computed_in
from slicewise.loops.parser import parse_loops
from slicewise.loops.printer import print_loops
from slicewise.loops.tree import Loop, walk
from slicewise.loops.verifier import verify_body, verify_loops

_REWRITES = (
    "flatten",
    "forward_references",
    "simplify",
    "tile_chains",
    "fit_dots",
    "store_in_planes",
    "align_matrices",
    "contract",
)


def assert_round_trip(module):
    """The module verifies, and its text parses back to the same ops, types and attributes."""
    verify(module)
    again = parse(str(module))
    verify(again)
    for ours, theirs in zip(_contents(module), _contents(again), strict=True):
        assert ours == theirs, f"{ours} came back as {theirs}"


def _contents(module):
    computations = module.computations
    number = {each: k for k, each in enumerate(computations)}

    def plain(value):
        if isinstance(value, np.ndarray):  # Text does not keep every bit of a NaN.
            return value.dtype, value.shape, np.where(value != value, 0, value).tobytes()
        if isinstance(value, tuple):
            return tuple(map(plain, value))
        return number[value] if isinstance(value, Computation) else value

    yield module.input_output_alias, module.buffer_donors
    for computation in computations:
        position = {op: k for k, op in enumerate(computation.instructions)}
        for op in computation.instructions:
            attrs = {key: plain(value) for key, value in op.attrs.items()}
            yield op.opcode, op.type, [position[each] for each in op.operands], attrs, op.metadata
        yield position[computation.root]


def assert_loops_round_trip(program):
    """The loops verify, and their text parses back to the same loops."""
    verify_loops(program)
    kernels = [kernel for kernel in program.values() if kernel.kind == "loops"]
    for kernel, again in zip(kernels, parse_loops(print_loops(program)), strict=True):
        verify_body(*again)
        assert again.arrays == kernel.arrays
        assert list(_statements(again.body)) == list(_statements(kernel.body))


def _statements(body):
    """What the statements hold, whichever objects stand for it and in whichever order of terms."""
    numbers = {}

    def index(affine):
        return frozenset((atom(each), factor) for each, factor in affine.terms), affine.offset

    def atom(each):
        if isinstance(each, Quotient):
            return index(each.dividend), each.divisor
        return numbers[getattr(each, "value", each)], each.low, each.high

    def data(held):
        return repr(held.tolist() if isinstance(held, np.ndarray) else held)

    for position, each in enumerate(walk(body)):
        starts = closure(computed_in(each.start)) if isinstance(each, Loop) else ()
        for e in getattr(each, "expressions", starts):
            args = tuple(numbers[arg] for arg in e.args)
            numbers[e] = hash((e.op, e.element, args, data(e.data), e.index and index(e.index)))
        if isinstance(each, Loop):
            numbers[each.variable] = position
            yield (
                atom(each.variable),
                index(each.start),
                each.trips,
                each.kind,
                each.lanes,
                each.hints,
            )
        yield [
            (data(at), index(to), numbers[value]) for at, to, value in getattr(each, "writes", ())
        ]
        yield numbers.get(getattr(each, "condition", None)), data(getattr(each, "tiles", None))
        yield getattr(each, "size", None), len(each.body)


_CHECKS = dict.fromkeys(_REWRITES, assert_round_trip) | {
    "tile_ensembles": lambda tiled: assert_round_trip(tiled[0]),
    "fuse": lambda fused: assert_round_trip(fused.module),
    "build_loops": assert_loops_round_trip,
    "schedule_loops": assert_loops_round_trip,
    "plan_memory": lambda plan: assert_round_trip(plan.program.module),
}


@contextmanager
def checked_stages():
    """Whatever is compiled inside has each stage's result printed, parsed back and verified."""

    def checked(name, stage):
        def run(*args, **kwargs):
            result = stage(*args, **kwargs)
            try:
                _CHECKS[name](result)
            except Exception as error:
                raise AssertionError(f"after {name}: {error}") from error
            return result

        return run

    with ExitStack() as stack:
        for name in _CHECKS:
            stack.enter_context(
                patch.object(pipeline, name, checked(name, getattr(pipeline, name)))
            )
        yield
