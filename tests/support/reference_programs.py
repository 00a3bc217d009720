"""Seeded programs that permute references through loops, branches and calls.

All arithmetic is on integers, so any two correct runs agree exactly. No `new-ref` outlives its trip
of a loop.
"""

import contextlib
import io
import random
from dataclasses import dataclass

import numpy as np
from support.reference_blocks import INDEX, Block

from slicewise.hlo.ir import Module
from slicewise.hlo.types import S32, ArrayType, RefType, TupleType
from slicewise.hlo.variables import Variables

TRIPS = (0, 1, 2, 3)
OVERLAPS = ("distinct", "equal", "partial")
VARIABLES = (("v", ""), ("w", ""), ("v", "other"))

_DEEPEST = 3


@dataclass
class ReferenceProgram:
    """Its parameters are the trip count, a selector, three references and an array."""

    module: Module
    size: int
    tags: tuple

    def arguments(self, trips, overlap, variables):
        """New arguments. "distinct" ones keep the promise of the tags; the others break it."""
        size = self.size
        memory = np.arange(4 * size, dtype=np.int32) * 3 + 1
        starts = {
            "distinct": [
                0,
                0 if self.tags[:2] == (0, 0) and trips % 2 else size,
                2 * size,
                3 * size,
            ],
            "equal": [0, 0, 0 if trips % 2 else size, 0],
            "partial": [0, size // 2, 1, size - 1],
        }[overlap]
        arrays = [memory[start : start + size] for start in starts]
        if overlap == "equal" and trips == 2:
            arrays[2] = variables["v"]
        return [np.int32(trips), np.int32(trips + len(overlap)), *arrays]

    def observe(self, prepare, trips, overlap):
        """All that a caller can see of a run. `prepare(variables, externals)` gives the function."""
        variables, host = Variables(), Host()
        self.reset(variables)
        return self.run(prepare(variables, host.externals), variables, host, trips, overlap)

    def reset(self, variables):
        for number, key in enumerate(VARIABLES):
            variables[key] = np.arange(self.size, dtype=np.int32) - 50 * number

    def run(self, function, variables, host, trips, overlap):
        self.reset(variables)
        host.reset()
        arguments = self.arguments(trips, overlap, variables)
        with contextlib.redirect_stdout(io.StringIO()) as output:
            results = function(*arguments)
        return {
            "results": [np.asarray(result).tolist() for result in results],
            "arguments": [argument.tolist() for argument in arguments],
            "variables": [variables[key].tolist() for key in VARIABLES],
            "output": output.getvalue(),
        }


class Host:
    """The external ops of the programs. Those that are not pure print, to show their order."""

    def __init__(self):
        self.kept = None
        names = ("keep", "poke", "recall", "scramble", "bump", "choose", "total", "clone")
        self.externals = {name: getattr(self, name) for name in names}

    def reset(self):
        self.kept = None

    def keep(self, reference):
        self.kept = reference

    def poke(self):
        print("poke", self.kept.sum())
        self.kept[::2] += 5

    def recall(self):
        return self.kept

    def scramble(self, first, second):
        print("scramble", first[0])
        first[:] = second[::-1] + 1
        return second if first[0] % 2 else first

    def bump(self, target, source):
        print("bump", source[-1])
        target += source.copy()

    def choose(self, first, second, selector):
        return second if selector % 2 else first

    def total(self, reference):
        return reference.sum(dtype=np.int32)

    def clone(self, reference):
        return reference.copy()


def generate(seed):
    chance = random.Random(seed)
    size = chance.choice([2, 4, 6, 300, 520])
    tags = chance.choice([(), (), (0, 0, 7), (1, 2, 3)])
    setting = _Setting(chance, size, uses_host=chance.random() < 0.5, functions=[])
    block = Block()
    trips, selector = block.parameter(INDEX, "trips"), block.parameter(INDEX, "selector")
    references = [
        block.parameter(setting.whole, name, tag=tags[number] if tags else None)
        for number, name in enumerate("pqs")
    ]
    array = block.parameter(setting.whole.array, "x")
    scope = _Scope(setting, block, 0, trips, selector, references)
    scope.arrays.append(array)
    scope.new()
    scope.new()
    if setting.uses_host:
        block.external(scope.pick(), target="keep")
    scope.fill(chance.randint(8, 16))
    results = [block.read(scope.pick()), block.read(scope.pick()), *scope.arrays[-3:]]
    return ReferenceProgram(block.module(*results, scope.selector), size, tags)


@dataclass
class _Setting:
    chance: random.Random
    size: int
    uses_host: bool
    functions: list

    @property
    def whole(self):
        return RefType(ArrayType(S32, (self.size,)))


class _Scope:
    """The values at hand in one computation, and the statements that can be added to it."""

    def __init__(self, setting, block, depth, trips, selector, references):
        self.setting, self.chance, self.block, self.depth = setting, setting.chance, block, depth
        self.trips, self.selector = trips, selector
        self.references = list(references)
        self.arrays = []
        self.short_lived = set()  # References that may name a cell made in this computation.

    def fill(self, count):
        statements = [self.read, self.write, self.write, self.read_part, self.write_part]
        statements += [self.update, self.slice_read, self.view, self.new, self.variable]
        if self.depth < _DEEPEST:
            statements += [self.loop, self.branch, self.call] * (2 if self.depth == 0 else 1)
        if self.setting.uses_host:
            statements += [self.print, self.external, self.external]
        for _ in range(count):
            self.chance.choice(statements)()

    def pick(self, type=None, lasting=False):
        fitting = [each for each in self.references if each.type == (type or self.setting.whole)]
        return self.chance.choice([r for r in fitting if not (lasting and r in self.short_lived)])

    def pick_any(self):
        return self.chance.choice(self.references[-6:])

    def add(self, reference, sources=(), short_lived=False):
        self.references.append(reference)
        if short_lived or not self.short_lived.isdisjoint(sources):
            self.short_lived.add(reference)

    def number(self, low, high):
        return self.block.constant(self.chance.randint(low, high))

    def indices(self, reference):
        """Starts that are sometimes out of range, and sometimes the same as the last ones."""
        return [
            self.selector if self.chance.random() < 0.4 else self.number(-1, size)
            for size in reference.shape
        ]

    def value(self, shape):
        op, type = self.block.op, ArrayType(S32, shape)
        fitting = [array for array in self.arrays if array.shape == shape]
        if fitting and self.chance.random() < 0.3:
            return self.chance.choice(fitting)
        base = self.chance.choice(fitting) if fitting else op("iota", type=type, iota_dimension=0)
        if self.chance.random() < 0.3:
            base = op("reverse", base, dimensions=(0,))
        step = op("add", self.selector, self.number(1, 99))
        return op("add", base, op("broadcast", step, type=type, dimensions=()))

    def part_shape(self, reference):
        return tuple(self.chance.choice([1, (size + 1) // 2]) for size in reference.shape)

    def mix(self, array):
        """Make the selector depend on the array, so that a wrong read shows."""
        op, type = self.block.op, ArrayType(S32, (1,) * len(array.shape))
        corner = op("slice", array, type=type, slice=tuple((n - 1, n, 1) for n in array.shape))
        mixed = op("add", self.selector, op("reshape", corner, type=INDEX))
        self.selector = op("and", mixed, self.block.constant(255))
        self.arrays.append(array)

    def read(self):
        self.mix(self.block.read(self.pick_any()))

    def write(self):
        reference = self.pick_any()
        self.block.write(reference, self.value(reference.shape))

    def read_part(self):
        reference = self.pick_any()
        type = ArrayType(S32, self.part_shape(reference))
        self.mix(self.block.op("read-ref", reference, *self.indices(reference), type=type))

    def write_part(self):
        reference = self.pick_any()
        part = self.value(self.part_shape(reference))
        self.block.write(reference, part, *self.indices(reference))

    def maybe_interfere(self):
        if self.chance.random() < 0.4:
            self.chance.choice([self.write, self.write_part, self.read])()

    def update(self):
        reference = self.pick_any()
        array = self.block.read(reference)
        for _ in range(self.chance.randint(0, 2)):
            part = self.value(self.part_shape(reference))
            array = self.block.op("dynamic-update-slice", array, part, *self.indices(reference))
        self.maybe_interfere()
        self.block.write(
            self.pick(reference.type) if self.chance.random() < 0.2 else reference, array
        )

    def slice_read(self):
        reference = self.pick_any()
        array = self.block.read(reference)
        self.maybe_interfere()
        sizes, starts = self.part_shape(reference), self.indices(reference)
        self.mix(self.block.op("dynamic-slice", array, *starts, dynamic_slice_sizes=sizes))

    def view(self):
        base = self.pick_any()
        size = base.array.size
        half = (size + 1) // 2
        shape = self.chance.choice(
            [(half,), (half,), (size,), (2, half) if size % 2 == 0 else (1,)]
        )
        room = size - int(np.prod(shape))
        offset = self.chance.choice([0, room, self.chance.randint(0, room)])
        self.add(self.block.view(base, shape, offset), [base])

    def new(self):
        self.add(self.block.op("new-ref", self.value((self.setting.size,))), short_lived=True)

    def variable(self):
        name, container = self.chance.choice(VARIABLES)
        self.add(self.block.variable(name, self.setting.whole, container=container))

    def print(self):
        self.block.op("print", self.selector, message=f"at {next(self.block.numbers)}")

    def external(self):
        first, second, whole = self.pick(), self.pick(), self.setting.whole
        target, operands, type, signature = self.chance.choice(
            [
                ("poke", [], TupleType(), None),
                ("recall", [], whole, self.chance.choice([None, "() -> *"])),
                ("scramble", [first, second], whole, None),
                ("bump", [first, second], TupleType(), "(_!, _) -> ()"),
                ("choose", [first, second, self.selector], whole, "pure (a, a, _) -> a"),
                ("total", [first], INDEX, "pure (_) -> _"),
                ("clone", [first], whole, "pure (_) -> _"),
            ]
        )
        result = self.block.external(*operands, type=type, signature=signature, target=target)
        if type == whole:
            self.add(result, operands, short_lived=target == "clone")
        elif type == INDEX:
            self.selector = self.block.op("xor", self.selector, result)

    def body(self, types, in_loop=False):
        """A body that takes and yields the trip count, the selector and references of these types."""

        def build(block, trips, selector, *references):
            scope = _Scope(self.setting, block, self.depth + 1, trips, selector, references)
            scope.fill(self.chance.randint(0, 5))
            if self.chance.random() < 0.5:
                results = [scope.pick(type, lasting=in_loop) for type in types]
            else:
                pool = self.chance.sample(references, len(references))
                results = [pool.pop([r.type for r in pool].index(type)) for type in types]
            return trips, block.op("add", scope.selector, block.constant(1)), *results

        return build

    def passed(self):
        return [self.pick(), self.pick()] + [
            self.pick_any() for _ in range(self.chance.randint(0, 2))
        ]

    def receive(self, op, passed, short_lived):
        _, self.selector, *references = self.block.unpack(op)[: 2 + len(passed)]
        for reference in references:
            self.add(reference, passed, short_lived)

    def loop(self):
        passed = self.passed()
        body = self.body([each.type for each in passed], in_loop=True)
        loop = self.block.loop([self.trips, self.selector, *passed], body, self.trips)
        self.receive(loop, passed, short_lived=False)

    def branch(self):
        passed = self.passed()
        arms = [self.body([each.type for each in passed]) for _ in range(self.chance.randint(2, 4))]
        chosen = self.block.op("and", self.selector, self.block.constant(3))
        branch = self.block.branch([self.trips, self.selector, *passed], *arms, selector=chosen)
        self.receive(branch, passed, short_lived=True)

    def call(self):
        types = [self.setting.whole] * 2
        # A function is reused only as deep as it was made, which bounds the nesting.
        known = [each for depth, each in self.setting.functions if depth >= self.depth]
        if known and self.chance.random() < 0.6:
            function = self.chance.choice(known)
        else:
            function = self.block.function(self.body(types), INDEX, INDEX, *types)
            self.setting.functions.append((self.depth, function))
        passed = [self.pick(), self.pick()]
        call = self.block.call(function, self.trips, self.selector, *passed)
        self.receive(call, passed, short_lived=True)
