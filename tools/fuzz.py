"""Run generated programs through the compiler and compare them with the interpreter, or with XLA.

First, each stage's module has to verify and to parse back from its text, and the plan is checked.
Each program runs in a worker process, so that a crash or a hang is reported with its seed.
The first failures are reduced to small programs. The exit status is 1 if anything failed.
"""

import argparse
import contextlib
import itertools
import math
import multiprocessing
import random
import sys
import threading
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from support.programs import flatten, generate, generate_ensemble
from support.reducer import reduce_program
from support.schedules import VECTOR_BYTES, compiled, random_scheduler
from support.stages import checked_stages
from support.thresholds import SETTINGS, thresholds

import slicewise
from slicewise.loops.schedule import choose_schedule
from slicewise.verification import check_plan

XLA_SLACK = 8  # XLA's math functions and complex arithmetic are less accurate than slicewise's.


class Configuration(NamedTuple):
    engine: str
    against: str
    alias: str = "exact"
    donate: bool = False
    checked: bool = False
    thresholds: str = "usual"
    vector_bytes: int = 32
    schedule: int | None = None  # The seed of a random one.

    def __str__(self):
        if self.engine == "interpret":
            return "the interpreter"
        return (
            f"alias={self.alias}, donate={self.donate}, checked={self.checked}, {self.thresholds},"
            f" vectors of {self.vector_bytes} bytes, random schedule {self.schedule}"
        )


class Failure(NamedTuple):
    kind: str  # wrong, error, crash, hang, or "no reference" if XLA cannot run the program.
    detail: str


def reference_result(program, against):
    if against == "jax":
        from support.xla import run_on_xla

        return run_on_xla(program.text, *program.args)
    return slicewise.interpret(program.module, *program.args)


def check(program, configuration, want):
    """Raises AssertionError if the program's results or side effects are wrong."""
    if configuration.engine == "interpret":
        calls = [lambda *args: slicewise.interpret(program.module, *args)]
    else:
        options = {key: getattr(configuration, key) for key in ("alias", "donate", "checked")}
        seed, width = configuration.schedule, configuration.vector_bytes
        scheduler = choose_schedule if seed is None else random_scheduler(seed)
        with thresholds(configuration.thresholds), checked_stages():
            executable = compiled(program.module, width, scheduler, **options)
        check_plan(executable)
        calls = [executable] * 2  # The second finds the first one's leftovers in the arena.
    earlier = []
    for call in calls:
        args = program.arguments()
        got = call(*args)
        if configuration.against == "jax":
            # XLA drops additions of 0.0, which can leave a zero with the other sign.
            program.check(tuple(flatten(got)), want, XLA_SLACK, signed_zeros=False)
        else:
            program.check(got, want)
        donated = program.donated if configuration.donate else ()
        kept = {number: array for number, array in enumerate(args) if number not in donated}
        for number, array in kept.items():
            if array.tobytes() != program.args[number].tobytes():
                raise AssertionError(f"argument {number} was modified")
        for result, other in itertools.product(flatten(got), earlier):
            if np.shares_memory(result, other):
                raise AssertionError("a result shares memory with an earlier call")
        earlier += flatten(got)


def attempt(function, *args):
    try:
        return function(*args)
    except AssertionError as error:
        raised_in = traceback.extract_tb(error.__traceback__)[-1].name
        from_check = raised_in in ("check", "assert_same", "assert_accurate")
        return Failure("wrong", str(error)) if from_check else _error(error)
    except Exception as error:
        return _error(error)


def _error(error):
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{'/'.join(Path(frame.filename).parts[-2:])}:{frame.lineno}"
    return Failure("error", f"{type(error).__name__} at {place}: {str(error)[:300]}")


def serve(pipe):
    """The worker. It answers first for the reference, then for each configuration."""
    with contextlib.suppress(EOFError, BrokenPipeError, KeyboardInterrupt):  # The run has ended.
        _answer_requests(pipe)


def _answer_requests(pipe):
    while True:
        program, configurations = pipe.recv()
        want = attempt(reference_result, program, configurations[0].against)
        pipe.send(want if isinstance(want, Failure) else None)
        for configuration in () if isinstance(want, Failure) else configurations:
            failure = attempt(check, program, configuration, want)
            pipe.send(failure)
            if failure:
                break


class Worker:
    def __init__(self, timeout):
        self.timeout, self.process = timeout, None

    def run(self, program, configurations):
        """The first configuration that fails and how, or None."""
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.pipe, their_end = context.Pipe()
            self.process = context.Process(target=serve, args=(their_end,), daemon=True)
            self.process.start()
            their_end.close()
        self.pipe.send((program, configurations))
        if failure := self._answer():
            kind = "no reference" if configurations[0].against == "jax" else failure.kind
            return configurations[0], Failure(kind, f"in the reference: {failure.detail}")
        for configuration in configurations:
            if failure := self._answer():
                return configuration, failure
        return None

    def _answer(self):
        try:
            if self.pipe.poll(self.timeout):
                return self.pipe.recv()
            failure = Failure("hang", f"no answer in {self.timeout:g} s")
        except (EOFError, ConnectionResetError):
            self.process.join()
            failure = Failure("crash", f"the worker ended with code {self.process.exitcode}")
        self.stop()
        return failure

    def stop(self):
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.pipe.close()
            self.process = None


def configurations_for(program, seed, options):
    if options.engine == "interpret":
        return [Configuration("interpret", options.against)]
    setting = list(SETTINGS)[seed // 6 % len(SETTINGS)]
    rng = random.Random(seed)
    machine = rng.choice(VECTOR_BYTES), seed if rng.random() < options.random_schedules else None
    every = [
        Configuration("compile", options.against, alias, donate, options.checked, setting, *machine)
        for donate in ((False, True) if program.donated else (False,))  # Else it changes nothing.
        for alias in options.alias
    ]
    return [every[seed % len(every)]] if options.rotate else every


class Campaign:
    def __init__(self, options):
        self.options, self.counts, self.lock = options, Counter(), threading.Lock()
        self.seeds = iter(range(options.start, options.start + options.count))
        self.reductions_left = options.reduce
        self.deadline = time.monotonic() + options.seconds

    def work(self):
        worker = Worker(self.options.timeout)
        try:
            while time.monotonic() < self.deadline and (seed := next(self.seeds, None)) is not None:
                self._try_seed(worker, seed)
        finally:
            worker.stop()

    def _try_seed(self, worker, seed):
        portable = self.options.against == "jax"
        is_batch = not portable and random.Random(f"kind {seed}").random() < self.options.ensembles
        program = generate_ensemble(seed) if is_batch else generate(seed, portable)
        failed = worker.run(program, configurations_for(program, seed, self.options))
        kind = failed[1].kind if failed else "passed"
        with self.lock:
            self.counts[kind] += 1
            if failed:
                print(f"seed {seed}, {failed[0]}: {kind}: {failed[1].detail}", flush=True)
            if self.counts.total() % 500 == 0:
                print(self.summary(), file=sys.stderr, flush=True)
            reduce = kind in ("wrong", "error", "crash") and self.reductions_left > 0
            self.reductions_left -= reduce
        if reduce:
            self._reduce(worker, seed, program, *failed)

    def _reduce(self, worker, seed, program, configuration, failure):
        failures = [failure]

        def fails_alike(candidate):
            failed = worker.run(candidate, [configuration])
            if failed and _symptom(failed[1]) == _symptom(failure):
                failures.append(failed[1])
                return True
            return False

        if not failure.detail.startswith("in the reference"):
            program = reduce_program(program, fails_alike)
        print(f"seed {seed}, reduced: {failures[-1].detail}\n{program.text}", flush=True)
        if self.options.save:
            self.options.save.mkdir(parents=True, exist_ok=True)
            (self.options.save / f"{seed}.hlo").write_text(program.text, encoding="utf-8")
            arrays = {f"arg{number}": array for number, array in enumerate(program.args)}
            np.savez(self.options.save / f"{seed}.npz", **arrays)

    def summary(self):
        return ", ".join(f"{count} {kind}" for kind, count in self.counts.most_common())


def _symptom(failure):
    return failure.kind, failure.detail.split(": ")[0] if failure.kind == "error" else ""


def parse_options(argv):
    parser = argparse.ArgumentParser(description=__doc__)
    add, modes = parser.add_argument, ["exact", "local", "none"]
    add("count", type=int, nargs="?", default=1000, help="how many programs (default: 1000)")
    add("--start", type=int, default=0, metavar="SEED", help="the first seed")
    add("--seconds", type=float, default=math.inf, help="start no program after this time")
    add("--jobs", type=int, default=1, help="how many worker processes")
    add("--engine", choices=["compile", "interpret"], default="compile")
    add("--against", choices=["interpreter", "jax"], default="interpreter")
    add("--alias", nargs="+", choices=modes, default=modes)
    add("--rotate", action="store_true", help="one configuration for each program, in turn")
    add("--checked", action="store_true", help="compile with checked=True")
    add("--random-schedules", type=float, default=0.5, metavar="SHARE", help="of the programs")
    add("--ensembles", type=float, default=0.15, metavar="SHARE", help="batches of loops")
    add("--timeout", type=float, default=120, metavar="SECONDS", help="for each configuration")
    add("--reduce", type=int, default=3, metavar="N", help="reduce the first N failures")
    add("--save", type=Path, metavar="FOLDER", help="write reduced programs and their inputs here")
    options = parser.parse_args(argv)
    if (options.engine, options.against) == ("interpret", "interpreter"):
        parser.error("--engine interpret needs --against jax")
    if min(options.count, options.jobs) < 1:
        parser.error("the count and --jobs must be at least 1")
    return options


def main(argv=None):
    options = parse_options(argv)
    campaign = Campaign(options)
    with ThreadPoolExecutor(options.jobs) as pool:
        try:
            for job in [pool.submit(campaign.work) for _ in range(options.jobs)]:
                job.result()
        finally:
            campaign.seeds = iter(())  # After an interrupt, the jobs stop at their next seed.
    print(f"{campaign.summary()} of {campaign.counts.total()} programs from seed {options.start}")
    failed = set(campaign.counts) - {"passed", "no reference"}
    return 1 if failed or not campaign.counts["passed"] else 0


if __name__ == "__main__":
    sys.exit(main())
