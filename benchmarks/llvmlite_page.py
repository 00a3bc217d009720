"""Times the kernel that docs/llvmlite.md builds, before and after the page annotates it."""

import ctypes
import re
import timeit
from functools import partial
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np

PAGE = Path(__file__).parents[1] / "docs" / "llvmlite.md"
SIZE, CALLS = 2048, 200
# Calls from native code, so that Python's part of a call is not timed.
REPEAT = f"""
define void @repeat(ptr %out, ptr %table, ptr %indices) {{
entry:
  br label %loop
loop:
  %trip = phi i32 [1, %entry], [%next, %loop]
  call void @lookup(ptr %out, ptr %table, ptr %indices) noinline
  %next = add i32 %trip, 1
  %more = icmp ult i32 %trip, {CALLS}
  br i1 %more, label %loop, label %done
done:
  ret void
}}
"""


def compiled(text):
    machine = llvm.Target.from_default_triple().create_target_machine(
        llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), opt=3
    )
    module = llvm.parse_assembly(text + REPEAT)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(3))
    builder.getModulePassManager().run(module, builder)
    engine = llvm.create_mcjit_compiler(module, machine)
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(engine.get_function_address("repeat"))
    function.engine = engine
    return function


def main():
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    arena, rng = np.zeros((3, SIZE), np.float32), np.random.default_rng(0)
    out, table, indices = arena[0], arena[1], arena[2].view(np.int32)
    table[:], indices[:] = rng.random(SIZE), rng.integers(0, SIZE, SIZE)
    names, runs = {}, []
    for sample in re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[:2]:
        exec(sample, names)
        runs.append(partial(compiled(str(names["module"])), *(row.ctypes.data for row in arena)))
        out[:] = 0
        runs[-1]()
        np.testing.assert_array_equal(out, np.sqrt(table[indices]))
    seconds = [[timeit.timeit(run, number=1) for run in runs] for _ in range(300)]
    before, after = np.min(seconds, axis=0) / CALLS * 1e9
    print(f"without the scopes {before:.0f} ns, with them {after:.0f} ns: {before / after:.1f}")


if __name__ == "__main__":
    main()
