"""What every command starts from: the program, its arguments and the options."""

from __future__ import annotations

import argparse
from dataclasses import replace
from functools import cached_property
from typing import Any

import slicewise
from slicewise.cli.arrays import read_arguments
from slicewise.cli.output import Destination
from slicewise.cli.terminal import note
from slicewise.hlo.errors import ArgumentError
from slicewise.hlo.parser import read_module_text
from slicewise.measure import Build, build, seeded_arguments, slots_of
from slicewise.options import Options
from slicewise.passes.specialize import is_static


class Job:
    def __init__(self, line: argparse.Namespace) -> None:
        self.line = line
        self.options = Options(
            line.alias, line.checked, vars(line).get("donate", False), line.threads
        )
        self.text = read_module_text(line.file)
        self.module = slicewise.parse(self.text, filename=line.file)

    def destination(self) -> Destination:
        return Destination(self.line.output, self.line.file)

    @cached_property
    def args(self) -> list[Any]:
        line, sizes = self.line, dict(self.line.size)
        if line.inputs:
            if sizes:
                raise ArgumentError("--size is for seeded inputs: input files have their own sizes")
            return read_arguments(self.module, line.inputs)
        dims = {dim for slot in slots_of(self.module) for dim in slot.array.dims or ()}
        if unknown := sorted(sizes.keys() - dims - {"?"}):
            raise ArgumentError(f"--size: no parameter has a dimension named {unknown[0]}")
        return seeded_arguments(self.module, line.seed, sizes)

    @property
    def inputs(self) -> str:
        """Where the arguments come from, in words."""
        return ", ".join(self.line.inputs) or f"seeded inputs (seed {self.line.seed})"

    def build(self, **changes: Any) -> Build:
        # A static program may be looked at even if its arguments would not fit in memory.
        args = [] if is_static(self.module) and not self.line.inputs else self.args
        return build(self.module, args, replace(self.options, **changes))

    def warn_of_empty_comparison(self, labels: list[str]) -> None:
        if labels:
            listed = ", ".join(labels[:4]) + (", ..." if len(labels) > 4 else "")
            note(f"warning: only NaN or infinities in {listed}: other inputs would check more")
