"""`slicewise verify`: every check that slicewise has, on one program."""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from typing import Any

from slicewise.cli.job import Job
from slicewise.cli.terminal import end_progress, progress
from slicewise.hlo.errors import CheckError
from slicewise.measure import Build, Reference, seeded_arguments
from slicewise.measure.agreement import Agreement
from slicewise.measure.runs import silenced
from slicewise.options import ALIAS_MODES
from slicewise.passes.specialize import is_static

SEEDS = 4
TOO_SENSITIVE = (
    "The interpreter's own result moves about as much when the inputs change by one rounding, "
    "so these inputs cannot tell right from wrong: give others, or set --tolerance"
)


def verify(line: argparse.Namespace) -> None:
    job = Job(line)
    destination = job.destination()
    has_donors = job.module.input_output_alias or job.module.buffer_donors
    variants: list[dict[str, Any]] = [{"alias": mode} for mode in ALIAS_MODES] + [{"checked": True}]
    if has_donors:
        variants += [variant | {"donate": True} for variant in variants]

    # The plans come first: code from a wrong one is not safe to run.
    builds, lines = {}, [f"{line.file} on {job.inputs}"]
    for variant in variants:
        name = ", ".join(
            key if value is True else f"{key}={value}" for key, value in variant.items()
        )
        progress(f"compiling and checking the plan: {name}")
        builds[name] = build = job.build(**variant)
        if "checked" not in variant:
            lines.append(f"{name}: {_check_plan(name, build)}")

    lines += _comparisons(job, builds)
    end_progress()
    destination.write("\n".join([*lines, "All checks passed."]))


def _comparisons(job: Job, builds: Mapping[str, Build]) -> list[str]:
    """Seeded inputs that cannot tell right from wrong give way to the next seed's."""
    # With open shapes, the builds are for the first inputs alone.
    may_reseed = not job.line.inputs and is_static(job.module)
    seeds = iter(range(job.line.seed + 1, job.line.seed + SEEDS) if may_reseed else ())
    args = job.args
    lines: list[str] = []
    while True:
        agreements = _agreements(job, builds, args)
        undecided = [name for name, each in agreements.items() if each.verdict == "undecided"]
        if not undecided:
            return lines + [_agreement_line(name, each) for name, each in agreements.items()]
        detail = f"with {undecided[0]}, {agreements[undecided[0]].detail}"
        if (seed := next(seeds, None)) is None:
            raise CheckError(f"{detail}. {TOO_SENSITIVE}")
        lines.append(f"undecided: {detail}. Trying seed {seed}")
        args = seeded_arguments(job.module, seed)


def _agreements(job: Job, builds: Mapping[str, Build], args: list[Any]) -> dict[str, Agreement]:
    progress("running the interpreter")
    reference, agreements = Reference(job.module, args, job.line.tolerance), {}
    job.warn_of_empty_comparison(reference.without_numbers)
    for name, build in builds.items():
        progress(f"running: {name}", minor=True)
        with silenced():
            agreements[name] = agreement = reference.compare(build.run(args))
        if agreement.verdict == "differs":
            raise CheckError(f"with {name}, {agreement.detail}")
    return agreements


def _agreement_line(name: str, agreement: Agreement) -> str:
    closeness = f"to {agreement.error:.1e} of the largest value" if agreement.error else "exactly"
    return f"{name}: agrees with the interpreter {closeness}"


def _check_plan(name: str, build: Build) -> str:
    from slicewise.verification import check_plan

    try:
        return check_plan(build.executable)
    except CheckError as error:
        raise CheckError(f"with {name}, {error}") from None
