"""`annotate_function` on generated functions: all that it claims holds, and it misses nothing."""

import ctypes
import itertools
import os
import random
from collections import defaultdict

import pytest
from llvmlite import ir
from support import llvm_functions as generated
from support.llvm_functions import POINTER, WORD, Emitted, are_separated

from slicewise import AliasScopes

FUNCTIONS = int(os.environ.get("GENERATED_FUNCTIONS", "100"))


def test_it_claims_exactly_what_a_search_of_every_path_allows():
    answers = []
    for seed in range(2 * FUNCTIONS):
        plan = generated.plan(seed)
        emitted, found = Emitted(plan), generated.search(plan)
        left_out = AliasScopes(emitted.module).annotate_function(emitted.function, emitted.roots)
        untraced = {emitted.accesses[place][0] for place, roots in found.items() if None in roots}
        assert set(left_out) == untraced, seed
        for places in itertools.combinations(found, 2):
            first, second = (found[place] for place in places)
            is_allowed = None not in first | second and not any(
                one.overlaps(other)
                for x, y in itertools.product(first, second)
                for one, other in itertools.product(plan.roots[x], plan.roots[y])
            )
            is_claimed = are_separated(*(emitted.accesses[place][0] for place in places))
            assert is_claimed == is_allowed, (seed, places)
            answers.append(is_allowed)
    assert 0.2 < sum(answers) / len(answers) < 0.8


@pytest.mark.parametrize("indirect", [False, True])
def test_every_separation_holds_when_the_function_runs(indirect):
    claims = 0
    for seed in range(FUNCTIONS // 2):
        plan, rng = generated.plan(seed, indirect), random.Random(seed)
        emitted = Emitted(plan)
        handler, failures = generated.failure_list(emitted.module)
        AliasScopes(emitted.module).annotate_function(
            emitted.function, emitted.roots, checked=True, bases=emitted.bases, on_failure=handler
        )
        accesses, touched = list(emitted.accesses.values()), defaultdict(set)

        def note(number, address, touched=touched):
            touched[number].update(range(address, address + 4))

        callback = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_void_p)(note)
        recorder = generated.calling_python(emitted.module, "note", callback, WORD, POINTER)
        builder = ir.IRBuilder()
        for number, (access, pointers) in enumerate(accesses):
            builder.position_before(access)
            for pointer in pointers:
                builder.call(recorder, [WORD(number), pointer])
        run = generated.compiled(emitted.module, "generated", *[ctypes.c_uint64] * 8)
        memory = {each: ctypes.create_string_buffer(each.size) for each in generated.ALLOCATIONS}
        starts = {each: ctypes.addressof(buffer) for each, buffer in memory.items()}
        for _ in range(8):
            touched.clear()
            roots = [starts[each.allocation] + each.offset for each in map(rng.choice, plan.roots)]
            run(*roots, *starts.values(), 0, rng.getrandbits(64))
            for first, second in itertools.combinations(touched, 2):
                if are_separated(accesses[first][0], accesses[second][0]):
                    assert not touched[first] & touched[second], (seed, first, second)
                    claims += 1
        assert not failures, seed
    assert claims > FUNCTIONS
