import ctypes
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from llvmlite import ir
from support.llvm_functions import (
    BYTE,
    INT,
    POINTER,
    VOID,
    WORD,
    are_separated,
    compiled,
    failure_list,
)

from slicewise import AliasScopes, Allocation, ArgumentError, Slice

ARENA = Allocation("arena", 64)
A, B, C = (Slice(ARENA, offset, 16) for offset in (0, 16, 32))
ADDRESS = ctypes.c_void_p


def start(*types, result=VOID, module=None, name="kernel"):
    function = ir.Function(module or ir.Module(), ir.FunctionType(result, types), name)
    return ir.IRBuilder(function.append_basic_block("entry")), *function.args


def annotate(builder, roots, **options):
    if not builder.block.is_terminated:
        builder.ret_void()
    return AliasScopes(builder.module).annotate_function(builder.function, roots, **options)


def declared(module, name, *types, result=VOID):
    return ir.Function(module, ir.FunctionType(result, types), name)


def test_typed_pointers_casts_and_named_structs_are_followed():
    module = ir.Module(context=ir.Context())
    view = module.context.get_identified_type("view")
    view.set_body(BYTE, INT.as_pointer(), INT.as_pointer())
    builder, p, q = start(BYTE.as_pointer(), INT.as_pointer(), module=module)
    slot = builder.alloca(view)
    builder.store(builder.bitcast(p, INT.as_pointer()), builder.gep(slot, [INT(0), INT(1)]))
    builder.store(q, builder.gep(slot, [INT(0), INT(2)]))
    second = builder.gep(builder.bitcast(slot, BYTE.as_pointer()), [WORD(16)])
    through_q = builder.load(builder.load(builder.bitcast(second, q.type.as_pointer())))
    through_p = builder.store(INT(1), builder.extract_value(builder.load(slot), 1))
    direct = builder.store(INT(1), q)
    assert annotate(builder, {p: A, q: [B, C]}) == {}
    assert are_separated(through_p, through_q)
    assert not are_separated(direct, through_q)


def test_what_cannot_be_traced_is_returned_with_its_reason_and_costs_nothing_else():
    builder, p, q, stranger = start(POINTER, POINTER, POINTER)
    stranger.name = "stranger"
    made = builder.call(declared(builder.module, "make", result=POINTER), [])
    number = builder.add(builder.ptrtoint(p, WORD), WORD(16))
    pointers = {
        'argument %"stranger", which is not a root': stranger,
        "make returned": made,
        "loaded from memory": builder.load(p, typ=POINTER),
        "was an integer": builder.inttoptr(number, POINTER),
        "null": POINTER(None),
    }
    stores = {reason: builder.store(INT(0), pointer) for reason, pointer in pointers.items()}
    traced = [builder.store(INT(0), each) for each in (p, q)]
    left_out = annotate(builder, {p: A, q: B})
    assert set(left_out) == {made, *stores.values()}
    for reason, store in stores.items():
        assert reason in left_out[store]
        assert not store.metadata
    assert are_separated(*traced)


def test_a_slot_is_trusted_until_code_that_knows_its_address_can_run():
    builder, p, q = start(POINTER, POINTER)
    keep, poke = declared(builder.module, "keep", POINTER), declared(builder.module, "poke")
    shared, holder, private = (builder.alloca(POINTER) for _ in range(3))
    builder.store(shared, holder)
    builder.call(keep, [holder])
    for slot in (shared, private):
        builder.store(p, slot)
    before = builder.store(INT(0), builder.load(shared))
    builder.call(poke, [])
    after, unaffected = (builder.store(INT(0), builder.load(each)) for each in (shared, private))
    other = builder.store(INT(0), q)
    assert "poke may have changed" in annotate(builder, {p: A, q: B})[after]
    assert [are_separated(x, other) for x in (before, after, unaffected)] == [True, False, True]


def test_a_loaded_root_may_lead_to_a_slot_whose_address_got_out():
    builder, p, q, table = start(POINTER, POINTER, POINTER)
    slot = builder.alloca(POINTER)
    builder.store(slot, table)
    builder.store(p, slot)
    root = builder.load(table, typ=POINTER)
    builder.store(q, root)
    store = builder.store(INT(0), builder.load(slot))
    assert store in annotate(builder, {p: A, q: B, root: C})


def test_globals_parts_of_one_argument_and_atomics_can_be_told_apart():
    builder, arena = start(POINTER)
    table = ir.GlobalVariable(builder.module, ir.ArrayType(INT, 4), "table")
    first, second = (builder.gep(arena, [WORD(n)], source_etype=BYTE) for n in (0, 16))
    accesses = [
        builder.load(table.gep([INT(0), INT(2)])),
        builder.load_atomic(first, "monotonic", 4, typ=INT),
        builder.store(INT(0), second),
    ]
    assert annotate(builder, {first: A, second: B, table: Slice(Allocation("t", 16), 0, 16)}) == {}
    assert all(are_separated(accesses[n - 1], accesses[n]) for n in range(3))


def test_a_table_of_pointers_with_a_variable_index_gives_them_all():
    builder, p, q, r, index = start(POINTER, POINTER, POINTER, WORD)
    table = builder.alloca(ir.ArrayType(POINTER, 2))
    for place, pointer in enumerate((p, q)):
        builder.store(pointer, builder.gep(table, [INT(0), INT(place)]))
    either = builder.store(INT(0), builder.load(builder.gep(table, [INT(0), index]), typ=POINTER))
    stores = [builder.store(INT(0), each) for each in (p, q, r)]
    annotate(builder, {p: A, q: B, r: C})
    assert [are_separated(either, each) for each in stores] == [False, False, True]


@pytest.mark.parametrize("by_recursion", [False, True])
def test_the_claims_of_one_call_are_not_used_across_calls(by_recursion):
    """Each call is `*target = *source + 1`, and its target is the next call's source."""
    builder, source, target, left = start(POINTER, POINTER, WORD, name="step")
    step = builder.function
    with builder.if_then(builder.icmp_signed(">", left, WORD(0))):
        builder.store(builder.add(builder.load(source, typ=INT), INT(1)), target)
        if by_recursion:
            moved = (builder.gep(x, [WORD(1)], source_etype=INT) for x in (source, target))
            builder.call(step, [*moved, builder.sub(left, WORD(1))])
    annotate(builder, {source: A, target: B})
    builder, p, q, count = start(POINTER, POINTER, WORD, module=builder.module)
    if by_recursion:
        builder.call(step, [p, q, count])
    else:
        loop, done = (builder.append_basic_block() for _ in range(2))
        builder.branch(loop)
        builder.position_at_end(loop)
        trip = builder.phi(WORD)
        following = builder.add(trip, WORD(1))
        builder.call(step, [*(builder.gep(x, [trip], source_etype=INT) for x in (p, q)), WORD(1)])
        trip.add_incoming(WORD(0), builder.function.blocks[0])
        trip.add_incoming(following, loop)
        builder.cbranch(builder.icmp_signed("<", following, count), loop, done)
        builder.position_at_end(done)
    builder.ret_void()
    values = np.zeros(65, np.int32)
    run = compiled(builder.module, "kernel", ADDRESS, ADDRESS, ctypes.c_int64, optimize=True)
    run(values.ctypes.data, values.ctypes.data + 4, 64)
    assert values.tolist() == list(range(65))


def copy_with_checks(slices=(A, B), handled=True, **options):
    """`target[index] = source[0]`, and the messages of the checks that fail."""
    builder, target, source, index = start(POINTER, POINTER, WORD)
    place = builder.gep(target, [index], source_etype=INT, name="place")
    builder.store(builder.load(source, typ=INT, name="value"), place)
    handler, messages = failure_list(builder.module) if handled else (None, None)
    roots = dict(zip((target, source), slices, strict=True))
    annotate(builder, roots, checked=True, on_failure=handler, **options)
    run = compiled(builder.module, "kernel", ADDRESS, ADDRESS, ctypes.c_int64, optimize=True)
    run.handler = handler
    return run, messages


def test_a_checked_access_outside_its_slice_is_named():
    (run, messages), memory = copy_with_checks(), np.zeros(32, np.int32)
    middle = memory.ctypes.data + 64
    for index in range(4):
        run(middle, middle - 64, index)
    assert not messages
    for index in (-1, 4):
        run(middle, middle - 64, index)
    expected = '`store i32 %"value", ptr %"place"` in kernel is claimed to stay in arena[0:16]'
    assert messages == [f"{expected}, but lies outside"] * 2


def test_checks_find_one_array_under_two_names_unless_the_slices_say_so():
    memory = np.zeros(8, np.int32)
    for slices, count in (((A, B), 2), ((A, A), 0)):
        run, messages = copy_with_checks(slices)
        run(memory.ctypes.data, memory.ctypes.data, 0)
        assert len(messages) == count
        assert all("a slice that it is separated from" in each for each in messages)


def test_a_checked_fill_may_span_neighbouring_slices_but_not_a_gap():
    for slices, count in (([B, A], 0), ([A, C], 1)):
        builder, arena, size = start(POINTER, WORD)
        fill = builder.module.declare_intrinsic("llvm.memset", [POINTER, WORD])
        builder.call(fill, [arena, BYTE(0), size, ir.IntType(1)(0)])
        handler, messages = failure_list(builder.module)
        annotate(builder, {arena: slices}, checked=True, bases={ARENA: arena}, on_failure=handler)
        memory = np.zeros(64, np.uint8)
        compiled(builder.module, "kernel", ADDRESS, ctypes.c_int64)(memory.ctypes.data, 32)
        assert len(messages) == count


def test_only_the_lanes_that_a_mask_switches_on_are_checked():
    builder, p, bits = start(POINTER, BYTE)
    lanes, mask = ir.VectorType(INT, 8), ir.VectorType(ir.IntType(1), 8)
    store = declared(builder.module, "llvm.masked.store.v8i32.p0", lanes, POINTER, mask)
    builder.call(store, [lanes(None), p, builder.bitcast(bits, mask)])
    handler, messages = failure_list(builder.module)
    assert annotate(builder, {p: A}, checked=True, on_failure=handler) == {}
    run, memory = compiled(builder.module, "kernel", ADDRESS, ctypes.c_uint8), np.zeros(8, np.int32)
    run(memory.ctypes.data, 0b1111)
    assert not messages
    run(memory.ctypes.data, 0b10001)
    assert len(messages) == 1


def test_without_a_handler_a_failed_check_prints_the_access_and_aborts():
    script = (
        "import ctypes, resource, runpy; resource.setrlimit(resource.RLIMIT_CORE, (0, 0));"
        f"run, _ = runpy.run_path({__file__!r})['copy_with_checks'](handled=False);"
        "memory = ctypes.create_string_buffer(16); run(memory, memory, 0)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
    )
    assert done.returncode == -6
    assert done.stderr.startswith('`%"value" = load i32')


def test_mistakes_are_refused_before_anything_is_changed():
    builder, p, number = start(POINTER, WORD)
    builder.load(p, typ=INT)
    function, scopes = builder.function, AliasScopes(builder.module)
    with pytest.raises(ArgumentError, match="block 'entry' of 'kernel' is not finished"):
        scopes.annotate_function(function, {p: A})
    builder.ret_void()
    other, foreign = start(POINTER, module=builder.module, name="other")
    text = str(builder.module)
    for message, arguments, options in [
        ("expected an llvmlite.ir.Function", ("kernel", {}), {}),
        ("another module", (start()[0].function, {}), {}),
        ("roots must map pointers to slices", (function, [p]), {}),
        ("a root must be an llvmlite pointer", (function, {number: A}), {}),
        ("is not of 'kernel'", (function, {foreign: A}), {}),
        ("expected a Slice, got Allocation", (function, {p: ARENA}), {}),
        ("are for checked=True", (function, {p: A}), {"bases": {ARENA: p}}),
        ("say where arena starts", (function, {p: [A, C]}), {"checked": True}),
        ("on_failure must be", (function, {p: A}), {"checked": True, "on_failure": print}),
    ]:
        with pytest.raises(ArgumentError, match=message):
            scopes.annotate_function(*arguments, **options)
    assert str(other.module) == text


def test_a_store_does_not_hide_a_pointer_that_lies_in_its_types_padding():
    builder, p, q, choice = start(POINTER, POINTER, ir.IntType(1))
    slot = builder.alloca(ir.ArrayType(POINTER, 4))
    last = builder.gep(slot, [INT(0), INT(3)])
    builder.store(p, last)
    three = ir.VectorType(WORD, 3)  # It takes 32 bytes in an array, but a store writes 24.
    builder.store(three(None), builder.bitcast(slot, three.as_pointer()))
    either = builder.store(INT(0), builder.select(choice, builder.load(last, typ=POINTER), q))
    through_p = builder.store(INT(1), p)
    assert annotate(builder, {p: A, q: B}) == {}
    assert not are_separated(either, through_p)


def test_the_checks_learn_of_a_slice_from_whichever_of_its_roots_runs():
    builder, table, choice = start(POINTER, BYTE)
    roots = {}
    with builder.if_else(builder.trunc(choice, ir.IntType(1))) as arms:
        for arm in arms:
            with arm:
                root = builder.load(table, typ=POINTER)
                builder.store(INT(7), root)
                roots[root] = A
    handler, messages = failure_list(builder.module)
    annotate(builder, roots, checked=True, on_failure=handler)
    run, memory = compiled(builder.module, "kernel", ADDRESS, ctypes.c_uint8), np.zeros(4, np.int32)
    for arm in (0, 1):
        run(ctypes.byref(ADDRESS(memory.ctypes.data)), arm)
    assert not messages
    assert memory[0] == 7


def test_a_function_that_has_to_be_inlined_is_refused():
    builder, p = start(POINTER)
    builder.function.attributes.add("alwaysinline")
    with pytest.raises(ArgumentError, match="'kernel' is alwaysinline"):
        annotate(builder, {p: A})
