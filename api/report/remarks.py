"""What LLVM says about each loop while it optimizes a program.

Remarks are switched on by options that hold for a whole process and cannot be switched off again,
and they go to its standard error. So the optimizer runs in a process of its own.
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from llvmlite import binding

from slicewise.emitter.profile import LOOP_COLUMN, EmittedLoop
from slicewise.hlo.errors import Error
from slicewise.runtime import llvm

_OPTIONS = (
    "-pass-remarks=loop-vectorize|loop-unroll|loop-idiom",  # The last two make loops disappear.
    "-pass-remarks-missed=loop-vectorize",
    "-pass-remarks-analysis=loop-vectorize",
)
_END_OF_MODULE = "\nend of module\n"
_REMARK = re.compile(r"^remark: \S*?:(\d+):(\d+): (.*)$", re.MULTILINE)
_REFUSED = "loop not vectorized"
_WIDTH = re.compile(r"vectorized loop \(vectorization width: ([^,)]+)")

# What the commonest remarks mean, for a reader who does not know LLVM.
_MEANINGS = {
    "runtime pointer checks needed": "it is too short to pay for checks that its arrays are apart",
    "cannot identify array bounds": "its addresses depend on data, so two trips may meet",
    "unsafe dependent memory operations": "one trip may use memory that another writes",
    "could not be identified as reduction": "it carries a value that is not a plain reduction",
    "cannot prove it is safe to reorder floating-point": "its arithmetic has to keep its order",
    "call instruction cannot be vectorized": "it calls a function that has no vector form",
    "interleaving are explicitly disabled": "slicewise asked LLVM to leave it as it is",
    "vectorization is not beneficial": "LLVM expects vectors to be no faster here",
}

VECTORIZED, NOT_VECTORIZED, VECTOR_CODE = "vectorized", "not vectorized", "vector code"


class Optimized(NamedTuple):
    llvm_ir: str
    remarks: dict[int, list[str]]  # By line number.


def optimize_with_remarks(modules: Sequence[str]) -> list[Optimized]:
    finished = subprocess.run(
        [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
        input=json.dumps(modules),
        capture_output=True,
        encoding="utf-8",
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
    )
    if finished.returncode:
        raise Error(f"the process that collects LLVM's remarks failed: {finished.stderr[-500:]}")
    logs = finished.stderr.split(_END_OF_MODULE)
    texts = json.loads(finished.stdout)
    return [Optimized(text, _by_loop(log)) for text, log in zip(texts, logs, strict=False)]


def serve() -> None:
    """The other process: modules in, optimized modules out."""
    for option in _OPTIONS:
        binding.set_option("slicewise", option)
    optimized = []
    for text in json.load(sys.stdin):
        optimized.append(str(llvm.optimize(text, llvm.host_target())))
        print(end=_END_OF_MODULE, file=sys.stderr, flush=True)
    json.dump(optimized, sys.stdout)


def _by_loop(log: str) -> dict[int, list[str]]:
    found: dict[int, list[str]] = defaultdict(list)
    # An obstacle is reported at its instruction, which may have come from an unrolled inner loop.
    # The verdict that follows says which loop it is about.
    obstacles: list[str] = []
    for line, column, message in _REMARK.findall(log):
        if int(column) == LOOP_COLUMN:
            found[int(line)] += [*obstacles, message]
            obstacles = []
        elif message.startswith("Transformed"):
            found[int(line)].append(message)
        else:
            obstacles.append(message)
    return {line: list(dict.fromkeys(messages)) for line, messages in found.items()}


def verdict(loop: EmittedLoop, remarks: Sequence[str]) -> tuple[str, str]:
    """What became of a loop, and the detail that matters most."""
    text = "\n".join(remarks)
    if width := _WIDTH.search(text):
        return VECTORIZED, f"{width[1]} elements at a time"
    if loop.has_vectors:
        return VECTOR_CODE, "slicewise wrote it with vectors, which leaves LLVM nothing to do"
    if "Transformed" in text and (call := re.search(r"mem(set|cpy|move)", text)):
        return "replaced", f"it became a call of {call[0]}"
    if "completely unrolled" in text:
        return "unrolled", "it became straight-line code"
    if loop.is_left_scalar and loop.is_innermost:
        return NOT_VECTORIZED, "slicewise left it scalar, and the kernel's schedule says why"
    if meaning := next((plain for key, plain in _MEANINGS.items() if key in text), None):
        return NOT_VECTORIZED, meaning
    reasons = [
        remark.removeprefix(f"{_REFUSED}: ")
        for remark in remarks
        if remark.startswith(f"{_REFUSED}: ")
    ]
    if reasons or _REFUSED in text:
        return NOT_VECTORIZED, "; ".join(reasons) or "LLVM gives no reason"
    if not loop.is_innermost:
        return "outer loop", "LLVM vectorizes only innermost loops"
    return "no remark", "LLVM's vectorizer said nothing, as when an earlier pass removes the loop"
