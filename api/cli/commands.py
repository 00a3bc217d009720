"""The commands that hand a program to one part of slicewise: emit, run, explain and export."""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np

from slicewise.cli.arrays import save_archive
from slicewise.cli.job import Job
from slicewise.cli.output import Destination, put_in_place, staging_folder
from slicewise.cli.terminal import end_progress, note, progress
from slicewise.hlo.errors import ArgumentError
from slicewise.hlo.types import BF16, type_of
from slicewise.measure.runs import Output, silenced

REPORT_FORMATS = ("html", "text", "json")
_FORMAT_OF_SUFFIX = {".html": "html", ".htm": "html", ".json": "json"}


def emit(line: argparse.Namespace) -> None:
    job = Job(line)
    destination = job.destination()
    destination.write(str(getattr(job.build().executable, line.form)))


def run(line: argparse.Namespace) -> None:
    job = Job(line)
    destination = job.destination()
    suffix = destination.path and destination.path.suffix.lower()
    if suffix not in (None, ".npy", ".npz"):
        raise ArgumentError(f"results are saved as .npz or .npy, not as {line.output}")
    if job.args and not line.inputs:
        note(f"running on {job.inputs}")
    outputs = job.build().run(job.args)
    if suffix is None:
        destination.write("\n".join(map(_shown, outputs)) or "no results")
        return
    if suffix == ".npy" and len(outputs) != 1:
        raise ArgumentError(f"a .npy file holds one array, and there are {len(outputs)}: use .npz")
    with destination.open() as file:
        if suffix == ".npy":
            np.save(file, outputs[0].value)
        else:
            save_archive(file, outputs)


def _shown(output: Output) -> str:
    value = output.value
    numbers = value.astype(np.float32) if value.dtype == BF16.dtype else value
    text = np.array2string(numbers, max_line_width=100, separator=", ", floatmode="unique")
    separator = "\n" if "\n" in text else " "
    return f"{output.label}: {type_of(value)} ={separator}{text}"


def report_format(destination: Destination) -> str:
    suffix = destination.path.suffix.lower() if destination.path else ""
    return _FORMAT_OF_SUFFIX.get(suffix, "text")


def explain(line: argparse.Namespace) -> None:
    from slicewise.report import report_on
    from slicewise.report.sources import HloText

    job = Job(line)
    destination = job.destination()
    form = line.format or report_format(destination)
    progress("compiling")
    build = job.build()
    # The report seeds its own arguments when it needs some, and then says that it did.
    args = job.args if line.inputs or line.seed or line.size else None
    progress("explaining" if line.no_timing else "timing and explaining")
    with silenced():
        executable, file = build.open_executable or build.executable, HloText(line.file, job.text)
        report = report_on(executable, args, not line.no_timing, file)
    end_progress()
    destination.write(getattr(report, form)())


def export(line: argparse.Namespace) -> None:
    from slicewise.exporting import export as write_files

    job, named = Job(line), Path(line.output)
    if line.output == "-" or named.is_dir():
        raise ArgumentError(f"export writes two files: -o needs their name, not {line.output!r}")
    with staging_folder(named) as folder:
        staged = write_files(
            job.module,
            folder / named.name,
            line.cpu,
            name=line.name,
            alias=line.alias,
            checked=line.checked,
            donate=line.donate,
        )
        paths = [named.with_name(file.name) for file in staged]
        for path in paths:
            Destination(str(path), line.file)  # Both must be writable before either is replaced.
        for file, path in zip(staged, paths, strict=True):
            put_in_place(file, path)
    note(f"wrote {paths[0]} and {paths[1]}")
