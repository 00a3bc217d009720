"""Programs of one op, and the two ways to run their expansions."""

import numpy as np
from support.comparison import opposite_zeros

import slicewise
from slicewise.hlo.interpreter import interpret
from slicewise.hlo.ir import Computation, Module
from slicewise.hlo.parser import parse
from slicewise.hlo.types import ELEMENT_TYPES, type_of
from slicewise.passes.expand import expand


def sample(element, *shape, seed=0):
    """Seeded values; integers come from a small range, so that there are ties."""
    rng, element = np.random.default_rng(seed), ELEMENT_TYPES[element]
    if element.kind == "complex":
        values = rng.normal(size=shape) + 1j * rng.normal(size=shape)
    elif element.kind == "float":
        values = rng.normal(size=shape)
    else:
        values = rng.integers(0, 2, shape) if element.kind == "pred" else rng.integers(-9, 9, shape)
    return np.asarray(values).astype(element.dtype)


def program(body, *arguments, before=""):
    """A module whose entry has the parameters x0, x1, ... and then `body`."""
    parameters = [f"x{n} = {type_of(x)} parameter({n})" for n, x in enumerate(arguments)]
    return parse("\n".join([before, "ENTRY main {", *parameters, body, "}"]))


def binary(name, element, op):
    return f"{name} {{\n a = {element}[] parameter(0)\n b = {element}[] parameter(1)\n ROOT r = {op}\n}}\n"


def cumulative(shape, axis, reverse):
    size = shape[axis]
    sizes, pads = ["1"] * len(shape), ["0_0"] * len(shape)
    sizes[axis], pads[axis] = str(size), f"0_{size - 1}" if reverse else f"{size - 1}_0"
    return f"window={{size={'x'.join(sizes)} pad={'x'.join(pads)}}}"


def expanded(module):
    """The module with its root replaced by its expansion."""
    *others, root = module.entry.instructions
    instructions = expand(root)
    return Module("expanded", Computation("main", others + instructions, instructions[-1]))


def routines_in(module):
    return [
        each.attrs["name"] for each in expanded(module).instructions() if each.opcode == "routine"
    ]


def assert_same(found, wanted, tolerance=0.0):
    """Equal types, and values within `tolerance` of the largest one."""
    if isinstance(wanted, tuple | list):
        for pair in zip(found, wanted, strict=True):
            assert_same(*pair, tolerance)
        return
    found, wanted = np.asarray(found), np.asarray(wanted)
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
    if tolerance == 0 or wanted.dtype.kind in "biu":
        np.testing.assert_array_equal(found, wanted)
        assert not opposite_zeros(found, wanted).any(), "a zero has the wrong sign"
        return
    found, wanted = found.astype(complex), wanted.astype(complex)
    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance * scale)


def check_expansion(body, *arguments, before="", tolerance=0.0):
    """The interpreter gives the same for the op and for its expansion."""
    module = program(body, *arguments, before=before)
    assert_same(interpret(expanded(module), *arguments), interpret(module, *arguments), tolerance)


def check_compiled(body, *arguments, before="", tolerance=0.0, routines=None):
    """With every access checked, the compiled op gives what the interpreter gives."""
    module = program(body, *arguments, before=before)
    if routines is not None:
        assert routines_in(module) == routines
    found = slicewise.compile(module, checked=True)(*arguments)
    assert_same(found, interpret(module, *arguments), tolerance)
