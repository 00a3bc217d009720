"""The processor's floating-point mode, which belongs to a thread and which anyone may change.

XLA flushes denormals while it calls us, and a new thread inherits the mode of its creator. So a
program never relies on the mode that it finds: each thread swaps in the program's, and back.
"""

from __future__ import annotations

from typing import NamedTuple

from slicewise.hlo.errors import UnsupportedError

# `i64 (i64 wanted)` returns the mode that it replaced. Writing the register is slow, so it is
# left alone if it is right already.
SWAP = "slicewise_swap_float_mode"


class FloatModes(NamedTuple):
    """Both modes round to nearest and trap on nothing."""

    keeping: int
    flushing: int  # Denormal operands and results are zero.
    swap_ir: str

    def chosen(self, flush_denormals: bool) -> int:
        return self.flushing if flush_denormals else self.keeping


def _swap_ir(read: str, write: str, control_bits: int) -> str:
    return f"""
define i64 @{SWAP}(i64 %wanted) nounwind {{
  {read}
  %changes = xor i64 %old, %wanted
  %control = and i64 %changes, {control_bits}
  %differs = icmp ne i64 %control, 0
  br i1 %differs, label %write, label %done
write:
  {write}
  br label %done
done:
  ret i64 %old
}}
"""


# The low six bits of MXCSR only record which exceptions have happened.
_X86 = FloatModes(
    0x1F80,
    0x9FC0,
    _swap_ir(
        "%cell = alloca i64\n  store i64 0, ptr %cell\n"
        "  call void @llvm.x86.sse.stmxcsr(ptr %cell)\n  %old = load i64, ptr %cell",
        "store i64 %wanted, ptr %cell\n  call void @llvm.x86.sse.ldmxcsr(ptr %cell)",
        ~0x3F,
    ),
)
_ARM = FloatModes(
    0,
    1 << 24,
    _swap_ir(
        "%old = call i64 @llvm.aarch64.get.fpcr()",
        "call void @llvm.aarch64.set.fpcr(i64 %wanted)",
        ~0,
    ),
)
_MODES = {"x86_64": _X86, "aarch64": _ARM, "arm64": _ARM}


def float_modes(triple: str) -> FloatModes:
    architecture = triple.partition("-")[0]
    if architecture not in _MODES:
        raise UnsupportedError(f"slicewise compiles for x86-64 and 64-bit Arm, not {architecture}")
    return _MODES[architecture]
