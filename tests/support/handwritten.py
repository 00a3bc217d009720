"""Executables made from IR that a test spells out, to try the runtime without the compiler."""

from types import SimpleNamespace

from slicewise.emitter.interface import Interface, Result
from slicewise.executable import Executable
from slicewise.hlo.ir import Computation, Instruction, Module
from slicewise.hlo.types import S64, UNIT, ArrayType
from slicewise.options import Options

SERVICES = """
declare i32 @slicewise_parallel(ptr, ptr, ptr, i64)
declare i32 @slicewise_poll(ptr)
declare i32 @slicewise_host(ptr, i64, ptr)
declare void @slicewise_violation(ptr, i64, i64)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
"""


def handwritten(
    body, parameters, result, table, *, functions="", threads=None, externals=None, **facts
):
    """`body` sees %table, %arena and %context, and the table's entries as %t0, %t1 and so on."""
    loads = "".join(
        f"%at{n} = getelementptr ptr, ptr %table, i64 {n}\n%t{n} = load ptr, ptr %at{n}\n"
        for n in range(len(table))
    )
    main = f"define i32 @slicewise_main(ptr %table, ptr %arena, ptr %context) {{\n{loads}{body}\n}}"
    defaults = {
        "arena_size": 0,
        "stack_bytes": 0,
        "largest_values": (),
        "work": 1,
        "is_parallel": False,
        "references_may_overlap": False,
        "library_symbols": (),
        "host_sites": (),
        "check_sites": (),
    }
    interface = Interface(tuple(parameters), result, tuple(table), **defaults | facts)
    lowered = SimpleNamespace(llvm_ir=SERVICES + functions + main, interface=interface)
    instructions = [
        Instruction(f"p{n}", "parameter", type_, attrs={"number": n})
        for n, type_ in enumerate(parameters)
    ]
    root = Instruction("root", "tuple", UNIT)
    module = Module("handwritten", Computation("main", [*instructions, root], root))
    options = Options(threads=threads)
    return Executable(module, options, lambda *_, **__: lowered, externals=externals)


def owners(count, threads, first=""):
    """A program whose result says which thread ran each task. Each batch starts with `first`."""
    task = f"""declare i64 @pthread_self()
    declare i32 @usleep(i32)
    define void @task(ptr %frame, i64 %begin, i64 %end) {{
    entry:
    %thread = call i64 @pthread_self()
    {first}
    br label %start
    start:
    br label %loop
    loop:
    %i = phi i64 [%begin, %start], [%next, %loop]
    %at = getelementptr i64, ptr %frame, i64 %i
    %old = atomicrmw add ptr %at, i64 %thread monotonic
    %next = add i64 %i, 1
    %more = icmp slt i64 %next, %end
    br i1 %more, label %loop, label %done
    done:
    ret void }}"""
    type_ = ArrayType(S64, (count + 1,))  # The last element is for `first` to count in.
    body = f"""call void @llvm.memset.p0.i64(ptr %t0, i8 0, i64 {type_.bytes}, i1 false)
    call i32 @slicewise_parallel(ptr %context, ptr @task, ptr %t0, i64 {count})
    ret i32 0"""
    exe = handwritten(
        body, [], type_, [Result(0, type_)], functions=task, threads=threads, is_parallel=True
    )
    return lambda: exe()[:-1].tolist()


def meeting(threads, count=None, then=""):
    """As `owners`, where no task goes on until all threads have begun one."""
    count = count or threads
    wait = f"""%arrived = getelementptr i64, ptr %frame, i64 {count}
    %before = atomicrmw add ptr %arrived, i64 1 seq_cst
    br label %wait
    wait:
    call i32 @usleep(i32 100)
    %present = load atomic i64, ptr %arrived seq_cst, align 8
    %all = icmp sge i64 %present, {threads}
    br i1 %all, label %met, label %wait
    met:
    {then}"""
    return owners(count, threads, wait)
