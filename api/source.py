"""The program behind an executable, which nobody else can change."""

from __future__ import annotations

from slicewise.hlo.ir import Module
from slicewise.hlo.parser import is_stablehlo
from slicewise.reading import parse


class Source:
    """A program as text, as a module or as both. The other form is made when it is needed."""

    def __init__(self, *, text: str | None = None, module: Module | None = None) -> None:
        self._text, self._module = text, module

    @property
    def text(self) -> str:
        if self._text is None:
            self._text = str(self._module)
        return self._text

    def text_to_store(self) -> str:
        """HLO, since only JAX can read StableHLO, and a later one may not read today's."""
        return str(self.module) if is_stablehlo(self.text) else self.text

    @property
    def module(self) -> Module:
        if self._module is None:
            self._module = parse(self.text)
        return self._module
