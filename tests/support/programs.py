"""Random whole programs with inputs, biased toward what goes wrong in a memory plan.

    program = generate(seed)            # or: @given(programs())
    want = interpret(program.module, *program.arguments())
    program.check(compile(program.module)(*program.arguments()), want)

`check` is `assert_same` with the knowledge of which outputs have to be exact, and of the
exact values of long sums.
"""

import random
from dataclasses import dataclass, field
from functools import cached_property

from support.comparison import assert_same, flatten
from support.generator import (
    arithmetic,
    control,
    ensembles,
    inexact,
    long_sums,
    movement,
    reductions,
)
from support.generator.choices import Choices
from support.generator.scope import Draft, Scope
from support.sums import assert_accurate

from slicewise.hlo.parser import parse

__all__ = [
    "GeneratedProgram",
    "assert_same",
    "build",
    "flatten",
    "generate",
    "generate_ensemble",
    "programs",
]

_MOVES = movement.MOVES | arithmetic.MOVES | reductions.MOVES | control.MOVES


@dataclass(repr=False)
class GeneratedProgram:
    text: str
    args: tuple  # Read-only, so that nothing can change them unnoticed.
    exact: range  # The flat positions of the outputs that have a single right answer.
    donated: frozenset = field(default_factory=frozenset)  # Parameter numbers.
    sums: dict = field(default_factory=dict)  # The exact values of long sums, by flat position.

    @cached_property
    def module(self):
        return parse(self.text)

    def arguments(self):
        """Writable copies of the inputs, as donation needs."""
        return [array.copy() for array in self.args]

    def check(self, got, want, slack=1, signed_zeros=True):
        assert_same(got, want, self.exact, slack, signed_zeros, unchecked=self.sums)
        for position, exact in self.sums.items():
            assert_accurate(flatten(got)[position], exact)

    def __repr__(self):
        return self.text


def generate(seed, portable=False):
    """A portable program keeps to what XLA in JAX 0.10 accepts, and where it has one answer."""
    return build(random.Random(seed), portable)


def generate_ensemble(seed):
    """A batch of loops. In some, one op mixes the members."""
    text, args, results = ensembles.ensemble(Choices(random.Random(seed)))
    for array in args:
        array.flags.writeable = False
    return GeneratedProgram(text, args, range(results))


def programs(portable=False):
    """A Hypothesis strategy. Whole programs are large, so it shrinks to smaller seeds only."""
    from hypothesis import strategies

    return strategies.integers(0, 2**32 - 1).map(lambda seed: generate(seed, portable))


def build(source, portable=False):
    """The program that a `random.Random`, or anything else with `randrange`, decides on."""
    choose = Choices(source)
    elements = [choose.element() for _ in range(choose.integer(1, 2))]
    shapes = [choose.shape() for _ in range(choose.integer(1, 2))]
    draft = Draft(choose, portable, _MOVES, elements, shapes)
    entry = Scope(draft)
    for _ in range(choose.integer(1, 3)):
        entry.pool.append(entry.fresh(choose.one_of(elements), choose.one_of(shapes)))
    entry.grow(choose.integer(1, 7))
    approximate = choose.weighted(inexact.MOVES)(entry) if choose.chance(30) else []
    outputs = _outputs(entry)
    header, donated, sums = "", frozenset(), {}
    if not portable and choose.chance(10):
        total, sums[len(outputs + approximate)] = choose.weighted(long_sums.MOVES)(entry)
        approximate.append(total)
    if not portable and len(outputs + approximate) > 1 and choose.chance(10):
        root = entry.tuple([outputs[0], entry.tuple(outputs[1:] + approximate)])
    elif len(outputs + approximate) == 1 and choose.chance(50):
        root = outputs[0]
    else:
        if not portable:
            header, donated = _donation(entry, outputs)
        root = entry.tuple(outputs + approximate)
    entry.finish(root, "ENTRY ")
    for array in draft.arguments:
        array.flags.writeable = False
    text = "\n".join([f"HloModule generated{header}\n", *draft.computations])
    return GeneratedProgram(text, tuple(draft.arguments), range(len(outputs)), donated, sums)


def _outputs(entry):
    """Most of what nothing uses, a little that something does, and at times one value twice."""
    choose, values = entry.choose, list(dict.fromkeys(entry.pool))
    unused = [x for x in values if x.name not in entry.used and x not in entry.parameters]
    outputs = choose.subset(unused[:-1], 85) + (unused or values)[-1:]
    outputs += choose.subset([x for x in values if x not in unused], 10)
    if choose.chance(15):
        outputs.append(choose.one_of(outputs))
    return choose.shuffled(outputs)


def _donation(entry, outputs):
    """Gives parameters to outputs of their type, whether or not those derive from them."""
    choose, aliases, donors = entry.choose, {}, []
    for number, parameter in choose.shuffled(enumerate(entry.parameters)):
        fitting = [
            at for at, x in enumerate(outputs) if x.type == parameter.type and at not in aliases
        ]
        if fitting and choose.chance(75):
            aliases[choose.one_of(fitting)] = number
        elif choose.chance(30):
            donors.append(number)
    header = ""
    if aliases:
        pairs = [f"{{{at}}}: ({aliases[at]}, {{}}, may-alias)" for at in sorted(aliases)]
        header += f", input_output_alias={{ {', '.join(pairs)} }}"
    if donors:
        header += (
            f", buffer_donor={{ {', '.join(f'({number}, {{}})' for number in sorted(donors))} }}"
        )
    return header, frozenset([*aliases.values(), *donors])
