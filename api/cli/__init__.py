"""The `slicewise` command."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from slicewise.cli.script import Script
from slicewise.cli.syntax import parse_command_line
from slicewise.cli.terminal import note
from slicewise.hlo.errors import Error


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. What the user can put right is one message."""
    try:
        with _as_one_message():
            line = parse_command_line(sys.argv[1:] if argv is None else argv)
            script = None if line.command else Script(line)
        if script:
            return _run_script(script)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        with _as_one_message(line.file):
            line.command(line)
    except _Reported:
        return 1
    return 0


def _run_script(script: Script) -> int:
    """Python itself deals with the script's exception or exit status, unless that is success."""
    try:
        script.run()
    except BaseException as end:
        if not (isinstance(end, SystemExit) and end.code in (None, 0)):
            with suppress(_Reported), _as_one_message():
                script.report()
            raise
    with _as_one_message():
        script.report()
    return 0


class _Reported(Exception):
    """The command has failed, and has said why."""


@contextmanager
def _as_one_message(file: str = "") -> Iterator[None]:
    try:
        yield
        sys.stdout.flush()
        return
    except Error as error:
        message = str(error) if file in str(error) else f"{file}: {error}"
    except MemoryError as error:
        message = f"out of memory: {error}" if str(error) else "out of memory"
    except KeyboardInterrupt:
        message = "interrupted"
    except OSError as error:
        cause = error.strerror or str(error)
        message = f"{error.filename}: {cause}" if error.filename else cause
        _drop_unwritable_output()
    note(f"slicewise: {message}")
    raise _Reported


def _drop_unwritable_output() -> None:
    """Python flushes standard output as it exits, and would report a closed pipe once more."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
