"""A report, and its three forms."""

from __future__ import annotations

import json
import os
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from slicewise.report import labels
from slicewise.report.facts import Facts
from slicewise.report.listings import Listing

_FRAME = (
    '<iframe title="slicewise report" sandbox="allow-scripts" srcdoc="{{ page }}"'
    ' style="width: 100%; height: 760px; border: 1px solid #8884"></iframe>'
)


class Report:
    """Why a program is fast or slow. `slicewise.explain` makes these."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts

    def html(self) -> str:
        """One page that needs no other file."""
        return _templates().get_template("page.html").render(facts=self._facts)

    def text(self) -> str:
        """The costliest lines, the summary, the busiest kernels and all the reasons."""
        return _templates().get_template("text.jinja").render(facts=self._facts)

    def json(self) -> str:
        """All that the page shows, except the listings of LLVM IR."""
        return json.dumps(self._facts, default=_without_listings, indent=1) + "\n"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write JSON to a `.json` file, text to a `.txt` file, and the page to any other."""
        file = Path(path)
        form = {".json": self.json, ".txt": self.text}.get(file.suffix.lower(), self.html)
        file.write_text(form(), encoding="utf-8", errors="backslashreplace")

    def _repr_html_(self) -> str:
        # In a frame, the page's styles and script cannot reach the notebook.
        return _templates().from_string(_FRAME).render(page=self.html())

    def __str__(self) -> str:
        return self.text()

    def __repr__(self) -> str:
        return f"<report on {self._facts.name}>"


def _as_dict(value: Any) -> dict[str, Any]:
    shown = (field for field in fields(value) if field.metadata != labels.INTERNAL)
    return {field.name: getattr(value, field.name) for field in shown}


def _without_listings(value: Any) -> dict[str, Any]:
    return {key: each for key, each in _as_dict(value).items() if not isinstance(each, Listing)}


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=jinja2.select_autoescape(disabled_extensions=["jinja"], default=True),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.policies["json.dumps_kwargs"] = {"default": _as_dict, "separators": (",", ":")}
    environment.filters |= {
        "size": labels.size_text,
        "time": labels.time_text,
        "share": labels.share_text,
        "counted": labels.counted,
    }
    return environment
