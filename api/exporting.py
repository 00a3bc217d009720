"""Compiles a program into a shared library or an object file that runs without Python."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from slicewise import c_interface
from slicewise.compiler import accepted_module
from slicewise.hlo.errors import ArgumentError, Error, UnsupportedError
from slicewise.hlo.ir import Module
from slicewise.options import Options
from slicewise.passes.tuning import tuned
from slicewise.runtime import llvm
from slicewise.runtime.forking import delaying_fork
from slicewise.runtime.processors import named_target

_OBJECT, _LIBRARY = ".o", ".so"


class Exported(NamedTuple):
    """The files that `export` wrote."""

    binary: Path
    header: Path


@delaying_fork()
def export(
    module_or_text: Module | str,
    path: str | os.PathLike[str],
    cpu: str | None = None,
    *,
    name: str | None = None,
    alias: str = "exact",
    checked: bool = False,
    donate: bool = False,
    flush_denormals: bool = False,
) -> Exported:
    """Write the program's machine code, and a C header beside it.

    Args:
        path: "NAME.o" for an object file; "NAME.so" or "NAME" for a shared library.
        cpu: LLVM's name for the processor that will run it. None is this one.
        name: The start of the names in the header. By default it comes from the file's name.
        alias, checked, donate, flush_denormals: As for `slicewise.compile`.
    """
    from slicewise.passes.specialize import is_static
    from slicewise.pipeline import lower

    binary = Path(path)
    if binary.is_dir():
        raise ArgumentError(f"{binary} is a folder: name the file to write")
    if binary.suffix not in (_OBJECT, _LIBRARY):
        binary = binary.with_name(binary.name + _LIBRARY)
    if name is None:
        name = c_interface.identifier(binary.stem)
        name = name if name[:1].isalpha() else f"program{name}"
    elif not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise ArgumentError(f"name must be a C identifier that starts with a letter, not {name!r}")

    options = Options(alias, checked, donate, threads=1, flush_denormals=flush_denormals)
    module = accepted_module(module_or_text)
    if not is_static(module):
        raise UnsupportedError(
            "cannot export a program with open shapes: compiling it for each call needs Python"
        )
    target = llvm.host_target() if cpu in (None, "native") else named_target(str(cpu))
    with tuned(longest_vector_sort=0):  # It is in NumPy.
        lowered = lower(module, options, target, use_blas=False)
    interface = lowered.interface
    if interface.host_sites:
        site = interface.host_sites[0]
        raise UnsupportedError(
            f"cannot export this program: {site.name} is the op `{site.opcode}`, "
            "which runs in Python"
        )

    # The wrapper joins after the optimizer, which must not see the two together: the wrapper
    # stores a table that the program loads as invariant, and sets the floating-point mode.
    optimized = llvm.optimize(lowered.llvm_ir, target)
    wrapper = c_interface.wrapper_ir(interface, name, target, flush_denormals)
    llvm.link_ir(optimized, wrapper, public=c_interface.function_name(name))
    code = llvm.object_code(optimized, target)
    if binary.suffix == _OBJECT:
        binary.write_bytes(code)
    else:
        _link(code, binary)
    header = binary.with_suffix(".h")
    header.write_text(c_interface.header(interface, name, target, flush_denormals))
    return Exported(binary, header)


def _link(code: bytes, library: Path) -> None:
    compiler = shutil.which("cc")
    if compiler is None:
        raise Error(
            "linking a shared library needs a C compiler, and there is no `cc` on the PATH: "
            f"install one, or export an object file as {library.stem}{_OBJECT}"
        )
    with tempfile.TemporaryDirectory() as folder:
        object_file = Path(folder, "program.o")
        object_file.write_bytes(code)
        command = [compiler, "-shared", "-o", str(library.absolute()), str(object_file), "-lm"]
        linker = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if linker.returncode:
        raise Error(f"cc could not link {library}: {linker.stderr.strip()}")
