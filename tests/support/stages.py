"""Checks the module that each stage of the pipeline hands on."""

from contextlib import ExitStack, contextmanager
from operator import attrgetter
from unittest.mock import patch

import numpy as np

from slicewise import pipeline
from slicewise.hlo.ir import Computation
from slicewise.hlo.parser import parse
from slicewise.hlo.verifier import verify

_REWRITES = ("flatten", "forward_references", "simplify", "align_matrices", "contract")
_MODULE_OF = dict.fromkeys(_REWRITES, lambda module: module) | {
    "fuse": attrgetter("module"),
    "plan_memory": attrgetter("program.module"),
}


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


@contextmanager
def checked_stages():
    """Whatever is compiled inside has each stage's module put through `assert_round_trip`."""

    def checked(name, stage):
        def run(*args, **kwargs):
            result = stage(*args, **kwargs)
            try:
                assert_round_trip(_MODULE_OF[name](result))
            except Exception as error:
                raise AssertionError(f"after {name}: {error}") from error
            return result

        return run

    with ExitStack() as stack:
        for name in _MODULE_OF:
            stack.enter_context(
                patch.object(pipeline, name, checked(name, getattr(pipeline, name)))
            )
        yield
