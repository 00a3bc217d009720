"""The C face of an exported program: its header, and the IR of the function that it declares."""

from __future__ import annotations

import re
import textwrap
from dataclasses import dataclass

from slicewise.emitter.interface import (
    ARENA_ALIGNMENT,
    BLAS_THREADS,
    ENTRY,
    PARALLEL,
    POLL,
    VIOLATION,
    Argument,
    Constant,
    Interface,
    Result,
    Variable,
)
from slicewise.hlo.types import ArrayType, ElementType
from slicewise.passes.target import Target
from slicewise.runtime.float_mode import SWAP, float_modes

_C_TYPES = {
    "pred": ("uint8_t", "0 or 1"),
    "f16": ("uint16_t", "as bits"),
    "bf16": ("uint16_t", "as bits"),
    "f32": ("float", ""),
    "f64": ("double", ""),
    "c64": ("float", "real and imaginary parts in turn"),
    "c128": ("double", "real and imaginary parts in turn"),
}

# Without Python there is one thread and nobody to interrupt it; a checked run just returns 1.
_SERVICES = f"""
define i32 @{PARALLEL}(ptr %context, ptr %task, ptr %frame, i64 %count) {{
  %any = icmp sgt i64 %count, 0
  br i1 %any, label %run, label %done
run:
  call void %task(ptr %frame, i64 0, i64 %count)
  br label %done
done:
  ret i32 0
}}
define i32 @{POLL}(ptr %context) {{ ret i32 0 }}
define void @{BLAS_THREADS}(ptr %context, i64 %wanted) {{ ret void }}
define void @{VIOLATION}(ptr %context, i64 %site, i64 %offset) {{
  store atomic i32 1, ptr %context monotonic, align 4
  ret void
}}
declare i32 @{ENTRY}(ptr, ptr, ptr)
"""


@dataclass(frozen=True)
class _Parameter:
    slot: int
    identifier: str
    type: ArrayType
    role: str
    is_written: bool = True


def identifier(text: str) -> str:
    """The text with whatever cannot be part of a C identifier replaced."""
    return re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")


def function_name(name: str) -> str:
    return f"{name}_run"


def wrapper_ir(interface: Interface, name: str, target: Target, flush_denormals: bool) -> str:
    """The exported function, the services and the large constants."""
    parameters, modes = _parameters(interface), float_modes(target.triple)
    definitions, body = [], []
    for slot, entry in enumerate(interface.table):
        pointer = f"%p{slot}"
        if isinstance(entry, Constant):
            pointer, data = f"@constant.{slot}", entry.array.tobytes()
            spelled = "\\" + data.hex("\\") if data else ""
            definitions.append(
                f'{pointer} = private constant [{len(data)} x i8] c"{spelled}", '
                f"align {ARENA_ALIGNMENT}"
            )
        body.append(f"%slot{slot} = getelementptr ptr, ptr %table, i64 {slot}")
        body.append(f"store ptr {pointer}, ptr %slot{slot}")
    listed = ", ".join([*(f"ptr %p{parameter.slot}" for parameter in parameters), "ptr %arena"])
    return "\n".join(
        [
            _SERVICES,
            modes.swap_ir,
            *definitions,
            f"define i32 @{function_name(name)}({listed}) {{",
            f"%table = alloca [{len(interface.table)} x ptr]",
            "%violated = alloca i32",
            "store i32 0, ptr %violated",
            *body,
            f"%mode = call i64 @{SWAP}(i64 {modes.chosen(flush_denormals)})",
            f"%status = call i32 @{ENTRY}(ptr %table, ptr %arena, ptr %violated)",
            f"call i64 @{SWAP}(i64 %mode)",
            "%flag = load i32, ptr %violated",
            "%result = or i32 %status, %flag",
            "ret i32 %result\n}",
        ]
    )


def header(interface: Interface, name: str, target: Target, flush_denormals: bool) -> str:
    macro, parameters = name.upper(), _parameters(interface)
    libraries = "-lm"
    if interface.library_symbols:
        routines = ", ".join(sorted(interface.library_symbols))
        libraries = f"-llapack -lblas -lm, with 32-bit integers, for {routines}"
    paragraphs = [
        "Runs the program on the calling thread. Returns 0, or 1 if it was exported as checked "
        "and an access left its slice.",
        "Every array is row-major, contiguous and aligned to its element. The arena is scratch "
        f"memory of {macro}_ARENA_BYTES, aligned to {macro}_ARENA_ALIGNMENT; its contents do not "
        "matter. Calls may run at once if they share nothing that is written.",
        "Overlap: const arrays may overlap each other. The arena and every array that is not "
        "const must overlap nothing else that is passed. This is not checked.",
        f"It rounds to nearest and {'flushes' if flush_denormals else 'keeps'} denormals, whatever "
        "the thread's floating-point mode is, and leaves that mode as it was.",
        f"Link with {libraries}.",
    ]
    contract = "\n *\n".join(
        textwrap.fill(each, 96, initial_indent=" * ", subsequent_indent=" * ")
        for each in paragraphs
    )
    declarations = "".join(f"    {_declaration(parameter)}\n" for parameter in parameters)
    return f"""\
/* Made by slicewise for {_commented(target.cpu)} on {target.triple}. */
#ifndef SLICEWISE_{name}_H
#define SLICEWISE_{name}_H

#include <stdint.h>

#define {macro}_ARENA_BYTES {max(1, -(-interface.arena_size // ARENA_ALIGNMENT)) * ARENA_ALIGNMENT}
#define {macro}_ARENA_ALIGNMENT {ARENA_ALIGNMENT}
#define {macro}_STACK_BYTES {interface.stack_bytes} /* Arrays on the stack, besides the arena. */

#ifdef __cplusplus
extern "C" {{
#endif

/*
{contract}
 */
int {function_name(name)}(
{declarations}    void *arena);

#ifdef __cplusplus
}}
#endif

#endif
"""


def _parameters(interface: Interface) -> list[_Parameter]:
    """The arguments, then the variables, then the results, each in the program's order."""
    ranked: list[tuple[tuple[object, ...], _Parameter]] = []
    for slot, entry in enumerate(interface.table):
        if isinstance(entry, Argument):
            place = "_".join(map(str, (entry.number, *entry.path)))
            role = "updated in place" if entry.is_reference else "read"
            if entry.donated_to is not None:
                role = f"donated: holds result {entry.donated_to} afterwards"
            label = f"arg{place}_{identifier(entry.name)}"
            parameter = _Parameter(slot, label, entry.type, role, is_written=role != "read")
            ranked.append(((0, entry.number, entry.path), parameter))
        elif isinstance(entry, Variable):
            key = (entry.name, entry.container, entry.device)
            role = f"variable {_commented(' '.join(key).strip())}: zero it once, and keep it"
            label = f"variable{slot}_{identifier(entry.name)}"
            ranked.append(((1, key), _Parameter(slot, label, entry.type, role)))
        elif isinstance(entry, Result):
            parameter = _Parameter(slot, f"result{entry.leaf}", entry.type, "written")
            ranked.append(((2, entry.leaf), parameter))
    return [parameter for _, parameter in sorted(ranked, key=lambda pair: pair[0])]


def _declaration(parameter: _Parameter) -> str:
    c_type, encoding = _c_type(parameter.type.element)
    remark = ", ".join(part for part in (str(parameter.type), encoding, parameter.role) if part)
    qualifier = "" if parameter.is_written else "const "
    return f"{qualifier}{c_type} *{parameter.identifier}, /* {remark} */"


def _c_type(element: ElementType) -> tuple[str, str]:
    return (f"{element.dtype.name}_t", "") if element.is_integer else _C_TYPES[element.name]


def _commented(text: str) -> str:
    """The text with no character that could end a comment or a line."""
    return re.sub(r"[^A-Za-z0-9 _.:-]", lambda match: f"<U+{ord(match[0]):04X}>", text)
