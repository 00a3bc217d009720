"""Generated llvmlite functions that move pointers about, and a search of all their paths.

A plan is blocks of steps on a few pointer variables and stack slots. `Emitted` turns it into IR, in
which each variable is a phi in each block, and branches follow the bits of an argument.
"""

import ctypes
import random
from typing import NamedTuple

import llvmlite.binding as llvm
from llvmlite import ir

from slicewise import Allocation, Slice

BYTE, INT, WORD, POINTER = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.PointerType()
VOID = ir.VoidType()
VARIABLES, SLOTS, TRIPS = 4, 3, 40
ALLOCATIONS = Allocation("S", 96), Allocation("T", 32)
SLICES = [Slice(ALLOCATIONS[0], at, 16) for at in (0, 8, 32, 48, 80)]
SLICES += [Slice(ALLOCATIONS[1], at, 16) for at in (0, 16)]
COPIES = ("offset", "cast", "integer", "aggregate")
ACCESSES = ("load", "store", "memset", "memcpy")
DIRECT = (
    *COPIES,
    *ACCESSES,
    *ACCESSES,
    "select",
    "spill",
    "spill",
    "reload",
    "reload",
    "copy slot",
)
# With these, a slot is reached other than by its name, and the analysis need not be exact.
INDIRECT = ("spill to either", "reload from either", "call swaps", "spill in disguise", "halves")


class Plan(NamedTuple):
    roots: list[list[Slice]]
    blocks: list[list[tuple[str, int, int, int]]]
    targets: list[tuple[int, int]]


def plan(seed, indirect=False):
    rng = random.Random(seed)
    kinds = DIRECT + INDIRECT * indirect + ("disguise",) * (seed % 3 == 0)
    count = rng.randint(1, 6)

    def step():
        return rng.choice(kinds), *(rng.randrange(12) for _ in range(3))

    def target(block):
        return rng.randrange(count + 1) if rng.random() < 0.3 else block + 1

    return Plan(
        [rng.sample(SLICES, rng.choice([1, 1, 1, 2])) for _ in range(VARIABLES)],
        [[step() for _ in range(rng.randint(2, 7))] for _ in range(count)],
        [(target(block), target(block)) for block in range(count)],
    )


def search(plan):
    """For each access on some path, the roots that it can go through. None is an unknown one."""
    found = {}
    start = (0, 0, (*range(VARIABLES), *range(SLOTS)))
    seen, pending = {start}, [start]
    while pending:
        block, position, state = pending.pop()
        if block == len(plan.blocks):
            continue
        if position == len(plan.blocks[block]):
            following = [(each, 0, state) for each in plan.targets[block]]
        else:
            kind, *numbers = plan.blocks[block][position]
            x, y, z = (each % VARIABLES for each in numbers)
            _, s, t = (VARIABLES + each % SLOTS for each in numbers)
            if kind in ACCESSES:
                found.setdefault((block, position), set()).update(
                    [state[x], state[y]] if kind == "memcpy" else [state[x]]
                )
            moves = {
                **dict.fromkeys(COPIES, ({x: state[y]},)),
                "disguise": [{x: None}],
                "select": [{x: state[y]}, {x: state[z]}],
                "spill": [{s: state[x]}],
                "reload": [{x: state[s]}],
                "copy slot": [{s: state[t]}],
            }.get(kind, [{}])
            changed = [tuple(move.get(n, old) for n, old in enumerate(state)) for move in moves]
            following = [(block, position + 1, each) for each in changed]
        pending += set(following) - seen
        seen.update(following)
    return found


class Emitted:
    """The function takes the roots, the allocations' starts, a zero, and the bits to decide by."""

    def __init__(self, plan):
        self.module = module = ir.Module()
        type_ = ir.FunctionType(VOID, [POINTER] * (VARIABLES + len(ALLOCATIONS)) + [WORD, WORD])
        self.function = function = ir.Function(module, type_, "generated")
        self.roots = dict(zip(function.args, plan.roots, strict=False))
        self.bases = dict(zip(ALLOCATIONS, function.args[VARIABLES:], strict=False))
        self.zero, bits = function.args[-2:]
        self.accesses = {}  # The instruction, and each pointer that it uses for four bytes.
        self.builder = builder = ir.IRBuilder(function.append_basic_block())
        self.bits, fuel = builder.alloca(WORD), builder.alloca(WORD)
        builder.store(bits, self.bits)
        builder.store(WORD(TRIPS), fuel)
        pair = builder.alloca(ir.LiteralStructType([POINTER, INT, POINTER]))
        self.slots = [
            builder.alloca(POINTER),
            *(builder.gep(pair, [INT(0), INT(n)]) for n in (0, 2)),
        ]
        for slot, root in zip(self.slots, function.args, strict=False):
            builder.store(root, slot)
        blocks = [function.append_basic_block() for _ in range(len(plan.blocks) + 1)]
        phis = [[ir.IRBuilder(each).phi(POINTER) for _ in range(VARIABLES)] for each in blocks[:-1]]

        def flow(target, values):
            for phi, value in zip(phis[target] if target < len(phis) else (), values, strict=False):
                phi.add_incoming(value, builder.block)

        flow(0, function.args)
        builder.branch(blocks[0])
        for number, steps in enumerate(plan.blocks):
            builder.position_at_end(blocks[number])
            values = list(phis[number])
            for position, step in enumerate(steps):
                self.emit(values, (number, position), *step)
            left = builder.sub(builder.load(fuel), WORD(1))
            builder.store(left, fuel)
            choice = builder.zext(self.decide(), WORD)
            is_over = builder.icmp_signed("<", left, WORD(0))
            switch = builder.switch(builder.select(is_over, WORD(2), choice), blocks[-1])
            for case, target in enumerate(plan.targets[number]):
                switch.add_case(case, blocks[target])
                flow(target, values)
        ir.IRBuilder(blocks[-1]).ret_void()
        for block, its_phis in zip(blocks, phis, strict=False):
            if not its_phis[0].incomings:  # Nothing leads here, and LLVM refuses an empty phi.
                del block.instructions[:VARIABLES]
                for position, phi in enumerate(its_phis):
                    builder.position_at_start(block)
                    stand_in = builder.gep(function.args[position], [WORD(0)], source_etype=BYTE)
                    stand_in._name = phi.name

    def decide(self):
        builder = self.builder
        bits = builder.add(builder.mul(builder.load(self.bits), WORD(6364136223846793005)), WORD(1))
        builder.store(bits, self.bits)
        return builder.icmp_signed("<", bits, WORD(0))

    def disguised(self, pointer):
        builder = self.builder
        return builder.inttoptr(builder.xor(builder.ptrtoint(pointer, WORD), self.zero), POINTER)

    def intrinsic(self, name, target, source, size):
        types = [POINTER, WORD] if name == "memset" else [POINTER, POINTER, WORD]
        function = self.module.declare_intrinsic(f"llvm.{name}", types)
        return self.builder.call(function, [target, source, WORD(size), ir.IntType(1)(0)])

    def swapper(self):
        if "swap" not in self.module.globals:
            function = ir.Function(self.module, ir.FunctionType(VOID, [POINTER] * 2), "swap")
            builder = ir.IRBuilder(function.append_basic_block())
            held = [builder.load(each, typ=POINTER) for each in function.args]
            for value, place in zip(held, reversed(function.args), strict=True):
                builder.store(value, place)
            builder.ret_void()
        return self.module.globals["swap"]

    def emit(self, values, place, kind, *numbers):
        builder = self.builder
        x, y, z = (each % VARIABLES for each in numbers)
        _, s, t = (self.slots[each % SLOTS] for each in numbers)
        if kind in ACCESSES:
            at = builder.gep(values[x], [WORD(z)], source_etype=INT)
            access = {
                "load": lambda: builder.load(at, typ=INT),
                "store": lambda: builder.store(INT(7), at),
                "memset": lambda: self.intrinsic("memset", at, BYTE(1), 4),
                "memcpy": lambda: self.intrinsic("memmove", at, values[y], 4),
            }[kind]()
            self.accesses[place] = access, [at, values[y]] if kind == "memcpy" else [at]
        elif kind == "offset":
            there = builder.gep(values[y], [builder.add(self.zero, WORD(z))], source_etype=INT)
            values[x] = builder.gep(there, [WORD(-4 * z)], source_etype=BYTE)
        elif kind == "cast":
            values[x] = builder.addrspacecast(
                builder.addrspacecast(values[y], ir.PointerType(addrspace=1)), POINTER
            )
        elif kind == "integer":
            values[x] = builder.inttoptr(builder.ptrtoint(values[y], WORD), POINTER)
        elif kind == "aggregate":
            both = ir.LiteralStructType([POINTER, ir.ArrayType(POINTER, 2)])(ir.Undefined)
            both = builder.insert_value(builder.insert_value(both, values[y], [1, 1]), values[z], 0)
            values[x] = builder.extract_value(builder.extract_value(both, 1), 1)
        elif kind == "disguise":
            values[x] = self.disguised(values[y])
        elif kind == "select":
            values[x] = builder.select(self.decide(), values[y], values[z])
        elif kind == "spill":
            builder.store(values[x], s)
        elif kind == "reload":
            values[x] = builder.load(s, typ=POINTER)
        elif kind == "copy slot":
            self.intrinsic("memmove", s, t, 8)
        elif kind == "spill to either":
            builder.store(values[x], builder.select(self.decide(), s, t))
        elif kind == "reload from either":
            values[x] = builder.load(builder.select(self.decide(), s, t), typ=POINTER)
        elif kind == "call swaps":
            builder.call(self.swapper(), [s, t])
        elif kind == "spill in disguise":
            builder.store(values[x], self.disguised(s))
        else:
            for half in (0, 1):
                source, target = (
                    builder.gep(builder.addrspacecast(p, POINTER), [WORD(half)], source_etype=INT)
                    for p in (t, s)
                )
                builder.store(builder.load(source, typ=INT), target)


def compiled(module, name, *argtypes, result=None, optimize=False):
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(opt=2 * optimize)
    parsed = llvm.parse_assembly(str(module))
    parsed.verify()
    if optimize:
        tuning = llvm.create_pipeline_tuning_options(2)
        tuning.loop_vectorization = True
        parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
        builder = llvm.create_pass_builder(machine, tuning)
        builder.getModulePassManager().run(parsed, builder)
    engine = llvm.create_mcjit_compiler(parsed, machine)
    function = ctypes.CFUNCTYPE(result, *argtypes)(engine.get_function_address(name))
    function.engine = engine
    return function


def calling_python(module, name, callback, *types):
    """A function of the module that passes its arguments on to a ctypes callback."""
    type_ = ir.FunctionType(VOID, types)
    function = ir.Function(module, type_, name)
    function.callback = callback
    builder = ir.IRBuilder(function.append_basic_block())
    address = WORD(ctypes.cast(callback, ctypes.c_void_p).value)
    builder.call(builder.inttoptr(address, type_.as_pointer()), function.args)
    builder.ret_void()
    return function


def failure_list(module):
    """A handler for failed checks, and the list that it adds their messages to."""
    messages = []
    callback = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(lambda text: messages.append(text.decode()))
    return calling_python(module, "failed", callback, POINTER), messages


def are_separated(first, second):
    """By LLVM's rule, where each scope has a domain of its own."""

    def scopes(instruction, kind):
        return set(instruction.metadata[kind].operands) if kind in instruction.metadata else set()

    pairs = (first, second), (second, first)
    return any(scopes(one, "alias.scope") & scopes(other, "noalias") for one, other in pairs)
