"""Runs the samples in the README and the docs.

The Python blocks and the `slicewise` commands of a page run in order, as one script, in a folder
that holds a copy of examples/. Each keeps its line number, so a traceback points into the page.
"""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from functools import partial
from pathlib import Path

import pytest

import slicewise
from slicewise import pipeline
from slicewise.loops.printer import print_loops
from slicewise.options import Options
from slicewise.passes.target import Target

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"(?:\$ )?(?:\.venv/bin/)?((?:python -m )?slicewise .*)")
SHELLS = ("sh", "bash", "console")


def blocks(text):
    """The language, the number of lines above, and the code of each fenced block."""
    for match in BLOCK.finditer(text):
        yield match[2], text.count("\n", 0, match.start(3)), textwrap.dedent(match[3])


def script_of(text):
    lines = [""] * (text.count("\n") + 1)
    for language, start, code in blocks(text):
        if language == "python":
            lines[start : start + code.count("\n")] = code.splitlines()
        elif language in SHELLS:
            for offset, line in enumerate(code.replace("\\\n", " ").splitlines()):
                is_output = language == "console" and not line.startswith("$ ")
                if (command := COMMAND.fullmatch(line)) and not is_output:
                    call = f"run({command[1]!r}, shell=True, check=True)"
                    lines[start + offset] = f"__import__('subprocess').{call}"
    return "\n".join(lines)


def run_script(script, folder):
    shutil.copytree(ROOT / "examples", folder / "examples")
    (folder / "page.py").write_text(script, encoding="utf-8")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return subprocess.run(
        [sys.executable, "page.py"],
        cwd=folder,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
        timeout=600,
    )


def pages_where(has_samples):
    texts = {page.name: page.read_text(encoding="utf-8") for page in PAGES}
    return [pytest.param(text, id=name) for name, text in texts.items() if has_samples(text)]


@pytest.mark.parametrize("text", pages_where(lambda text: script_of(text).strip()))
def test_the_samples_of_a_page_run(text, tmp_path):
    done = run_script(script_of(text), tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("text", pages_where(lambda text: "```hlo" in text))
def test_the_hlo_of_a_page_parses(text):
    found = ["\n" * start + code for language, start, code in blocks(text) if language == "hlo"]
    assert found
    for code in found:
        slicewise.parse(code)


@pytest.mark.parametrize("text", pages_where(lambda text: "```" in text))
def test_every_block_is_in_a_language_that_is_run_or_is_plainly_not(text):
    assert {language for language, _, _ in blocks(text)} <= {"python", "hlo", "text", "c", *SHELLS}


@pytest.mark.parametrize(
    "page",
    [
        "Words.\n\n```python\nassert 1 == 2\n```\n",
        "Words.\n\n```sh\nslicewise emit missing.hlo\n```\n",
        "Words.\n\n```console\n$ slicewise emit missing.hlo\n```\n",
    ],
)
def test_a_sample_that_fails_is_reported_with_its_line(page, tmp_path):
    done = run_script(script_of(page), tmp_path)
    assert done.returncode == 1
    assert 'page.py", line 4' in done.stderr


def test_the_architecture_page_shows_what_each_stage_prints(monkeypatch):
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    (_, _, program), *listings = blocks(page.split("## One program")[1].split("\n## ")[0])
    shown = {
        "flatten": str,
        "simplify": str,
        "fuse": lambda fused: str(fused.module),
        "build_loops": print_loops,
        "schedule_loops": print_loops,
        "plan_memory": lambda plan: f"{plan.program.module}\n{plan}",
        "emit": lambda emitted: emitted[0],
    }
    printed = {}

    def recorded(name, stage, *args):
        result = stage(*args)
        printed[name] = shown[name](result)
        return result

    for name in shown:
        monkeypatch.setattr(pipeline, name, partial(recorded, name, getattr(pipeline, name)))
    target = Target("x86_64-unknown-linux-gnu", "", "+avx,+avx2")
    pipeline.lower(slicewise.parse(program), Options(), target)
    for name, (_, _, listing) in zip(shown, listings, strict=True):
        numbers = r'(?<=[%!])"?[v.]?\d+"?'  # Of LLVM's registers and nodes.
        for line in re.sub(numbers, "", listing).splitlines():
            assert line in re.sub(numbers, "", printed[name])
