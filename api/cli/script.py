"""`slicewise exec`: runs a Python program as Python would, under `slicewise.enable`."""

from __future__ import annotations

import argparse
import importlib.util
import os
import runpy
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import slicewise
from slicewise.cli.commands import report_format
from slicewise.cli.output import Destination
from slicewise.cli.terminal import note, table
from slicewise.extras import require
from slicewise.hlo.errors import ArgumentError
from slicewise.options import Options


class Script:
    """Making one checks the command line. What `run` raises is the program's own affair."""

    def __init__(self, line: argparse.Namespace) -> None:
        self._line = line
        self._backend: Any = None
        self._argv = line.program[line.program[:1] == ["--"] :]
        if not self._argv:
            raise ArgumentError("exec needs a script, or -m and a module")
        if line.output and not line.explain:
            raise ArgumentError("-o is for the report of --explain")
        if line.timing and not line.explain:
            raise ArgumentError("--timing is for the report of --explain")
        Options(threads=line.threads)
        if importlib.util.find_spec("jax") is None:
            require("jax", "jax")
        if not line.module:
            os.stat(self._argv[0])
        # The script may change the folder.
        output = line.output if line.output in (None, "-") else os.path.abspath(line.output)
        source = os.devnull if line.module else self._argv[0]
        self._destination = Destination(output, source) if line.explain else None

    def run(self) -> None:
        name, is_module = self._argv[0], self._line.module
        sys.argv = list(self._argv)
        if not sys.flags.safe_path:
            sys.path[0] = os.getcwd() if is_module else str(Path(name).resolve().parent)
        _after_import("jax", self._enable)
        if is_module:
            runpy.run_module(name, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(name, run_name="__main__")

    def _enable(self) -> None:
        line = self._line
        self._backend = slicewise.enable(
            line.everything,
            line.strict,
            line.alias,
            line.threads,
            not line.keep_denormals,
            keep_arguments=line.timing,
        )

    def report(self) -> None:
        programs = self._backend.programs if self._backend else []
        if self._line.summary:
            note(_summary(programs))
        if self._destination:
            report = _chosen(programs, self._line.explain).explain(self._line.timing)
            self._destination.write(getattr(report, report_format(self._destination))())


def _after_import(name: str, action: Callable[[], None]) -> None:
    """Importing JAX here would be too early: a script may first set JAX's variables."""

    class Finder:
        def find_spec(self, wanted: str, *_: object) -> Any:
            if wanted != name:
                return None
            others = (each for each in sys.meta_path if each is not self)
            spec = next(filter(None, (each.find_spec(name, None) for each in others)), None)
            if spec and spec.loader:
                vars(spec.loader)["exec_module"] = partial(load, spec.loader.exec_module)
            return spec

    def load(execute: Callable[[Any], None], module: Any) -> None:
        execute(module)
        sys.meta_path.remove(finder)
        action()

    if name in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, finder := Finder())


def _summary(programs: Sequence[Any]) -> str:
    rows = [
        [f"{number:>{len(str(len(programs)))}} {each.name}", each.compiler, f"{each.seconds:.3f}"]
        for number, each in enumerate(programs, 1)
    ]
    lines = table([["program", "compiler", "seconds"], *rows])
    reasons = ["reason", *(each.reason for each in programs)]
    ours = sum(each.compiler == "slicewise" for each in programs)
    total = f"slicewise compiled {ours} of {len(programs)} programs"
    return "\n".join([*map("   ".join, zip(lines, reasons, strict=True)), total])


def _chosen(programs: Sequence[Any], wanted: str) -> Any:
    """The program with this number in the summary, or the last one with this name."""
    for number, program in reversed(list(enumerate(programs, 1))):
        if wanted in (str(number), program.name, program.name.removeprefix("jit_")):
            return program
    raise ArgumentError(f"--explain: there was no program {wanted!r}; --summary lists them")
