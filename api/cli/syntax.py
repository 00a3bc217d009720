"""The command line's grammar."""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable, Sequence
from typing import NoReturn

from slicewise import __version__
from slicewise.cli import bench, commands, verify
from slicewise.hlo.errors import ArgumentError
from slicewise.measure.timing import ROUNDS
from slicewise.options import ALIAS_MODES

Parser = argparse.ArgumentParser


class _Parser(Parser):
    def error(self, message: str) -> NoReturn:
        raise ArgumentError(f"{message} (see `{self.prog} --help`)")


def parse_command_line(argv: Sequence[str]) -> argparse.Namespace:
    """The options, with the function to run as `command`, which for `exec` is None."""
    top = _Parser(prog="slicewise", description="Compile, run and measure array programs.")
    top.add_argument("--version", action="version", version=__version__)
    group = top.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command, summary, add_options in _COMMANDS:
        parser = group.add_parser(command.__name__, help=summary, description=summary)
        parser.add_argument("file", metavar="FILE", help="the program, as HLO or StableHLO text")
        parser.set_defaults(command=command, alias="exact", checked=False, threads=None)
        add_options(parser)
    summary = "run a Python program, with slicewise as JAX's compiler"
    _exec(group.add_parser("exec", help=summary, description=summary, allow_abbrev=False))
    if argv and argv[0] == "exec":
        return group.choices["exec"].parse_args(argv[1:])
    if argv and argv[0] in group.choices:  # Only a command's own parser lets inputs follow options.
        return group.choices[argv[0]].parse_intermixed_args(argv[1:])
    return top.parse_args(argv)


def _exec(parser: Parser) -> None:
    parser.usage = "%(prog)s [OPTIONS] (SCRIPT | -m MODULE) [ARG ...]"
    parser.set_defaults(command=None, file="", alias="exact")
    add = parser.add_argument
    add("program", nargs=argparse.REMAINDER, metavar="SCRIPT", help="and then its arguments")
    add("-m", dest="module", action="store_true", help="run a module, as `python -m` does")
    add("--summary", action="store_true", help="at the end, list who compiled each program")
    add("--explain", metavar="PROGRAM", help="at the end, report on this name or number")
    add("--timing", action="store_true", help="for that report, repeat its first call and time it")
    _output(parser, "write that report here, as HTML or JSON if the name ends so")
    add("--everything", action="store_true", help="also compile what is too small to gain")
    add("--strict", action="store_true", help="raise an error for what slicewise refuses")
    add("--keep-denormals", action="store_true", help="do not flush them to zero as XLA does")
    _compiling(parser, "alias", "threads")


def _emit(parser: Parser) -> None:
    _output(parser, "write here, not to standard output")
    forms = parser.add_mutually_exclusive_group()
    for flag, form, meaning in (
        ("--loops", "loops", "the loops of each kernel, and why they are so"),
        ("--optimized", "optimized_ir", "the IR after LLVM's passes"),
        ("--assembly", "assembly", "the assembly for this processor"),
        ("--buffers", "assignment", "the table of where each value lives"),
    ):
        forms.add_argument(flag, dest="form", action="store_const", const=form, help=meaning)
    parser.set_defaults(form="llvm_ir")
    _compiling(parser, "alias", "checked", "donate")
    _inputs(parser)


def _run(parser: Parser) -> None:
    _output(parser, "save the results in this .npz file, or a single one in a .npy file")
    _compiling(parser, "alias", "checked", "donate", "threads")
    _inputs(parser)


def _bench(parser: Parser) -> None:
    _output(parser, "write here, not to standard output")
    add = parser.add_argument
    add("--json", action="store_true", help="write JSON, not a table")
    add("--rounds", type=_positive, default=ROUNDS, metavar="N", help=f"default: {ROUNDS}")
    add("--no-check", action="store_true", help="do not run the interpreter")
    _tolerance(parser)
    _compiling(parser, "donate", "threads")
    _inputs(parser)


def _verify(parser: Parser) -> None:
    _output(parser, "write here, not to standard output")
    _tolerance(parser)
    _compiling(parser, "threads")
    _inputs(parser)


def _explain(parser: Parser) -> None:
    _output(parser, "write here, not to standard output")
    formats = "default: html or json if the output's name ends so, and text otherwise"
    parser.add_argument("--format", choices=commands.REPORT_FORMATS, help=formats)
    parser.add_argument("--no-timing", action="store_true", help="do not run the program")
    _compiling(parser, "alias", "donate", "threads")
    _inputs(parser)


def _export(parser: Parser) -> None:
    _output(parser, "NAME or NAME.so for a shared library, NAME.o for an object", required=True)
    parser.add_argument("--cpu", help="LLVM's name for the processor (default: this one)")
    parser.add_argument("--name", help="the start of the names in the header")
    _compiling(parser, "alias", "checked", "donate")


def _output(parser: Parser, meaning: str, required: bool = False) -> None:
    parser.add_argument("-o", "--output", metavar="FILE", required=required, help=meaning)


def _tolerance(parser: Parser) -> None:
    meaning = "how far floats may differ, as a share of the largest value in their array"
    parser.add_argument("--tolerance", type=_share, metavar="X", help=meaning)


def _compiling(parser: Parser, *names: str) -> None:
    add = parser.add_argument_group("compiling").add_argument
    if "alias" in names:
        add("--alias", choices=ALIAS_MODES, help="what LLVM is told (default: exact)")
    if "checked" in names:
        add("--checked", action="store_true", help="confirm every access at run time")
    if "donate" in names:
        add("--donate", action="store_true", help="consume the parameters marked as donors")
    if "threads" in names:
        add("--threads", type=_positive, metavar="N", help="default: all that the process may use")


def _inputs(parser: Parser) -> None:
    add = parser.add_argument_group("inputs").add_argument
    files = ".npy files in order, or .npz files (default: seeded inputs)"
    add("inputs", nargs="*", default=[], metavar="INPUT", help=files)
    add("--seed", type=_natural, default=0, metavar="N", help="for seeded inputs (default: 0)")
    add(
        "--size",
        type=_size,
        action="append",
        default=[],
        metavar="[NAME=]N",
        help="for seeded inputs, the size of a named dimension, or of all other open ones",
    )


def _natural(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number, not {text!r}")
    return int(text)


def _positive(text: str) -> int:
    if not _natural(text):
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def _size(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    return name or "?", _natural(size)


def _share(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value < 1:
        raise argparse.ArgumentTypeError(f"expected a number from 0 to below 1, not {text!r}")
    return value


_COMMANDS: list[tuple[Callable[[argparse.Namespace], None], str, Callable[[Parser], None]]] = [
    (commands.emit, "print the annotated LLVM IR, or a later form", _emit),
    (commands.run, "run the program, and print or save its results", _run),
    (bench.bench, "check and time the three alias modes", _bench),
    (verify.verify, "check the memory plan, the metadata and the results", _verify),
    (commands.explain, "report why the program is fast or slow", _explain),
    (commands.export, "write a library and a C header that need no Python", _export),
]
