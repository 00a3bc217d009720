"""What `compile` returns for a program that can only be compiled once its arguments are known."""

from __future__ import annotations

from functools import cached_property, partial
from typing import Any, NoReturn

from slicewise import extensions
from slicewise.executable import Executable
from slicewise.hlo.ir import Module
from slicewise.hlo.variables import DEFAULT_VARIABLES, Variables
from slicewise.open_executable import OpenExecutable
from slicewise.options import Options
from slicewise.passes.specialize import ArgumentConstraints
from slicewise.runtime.host import Externals


class Variants(OpenExecutable[Executable]):
    """An open executable whose variants are native code."""

    def __init__(
        self,
        module: Module,
        constraints: ArgumentConstraints,
        options: Options,
        *,
        variables: Variables | None = None,
        externals: Externals | None = None,
    ) -> None:
        self.options = options
        self.variables = DEFAULT_VARIABLES if variables is None else variables
        self._externals = None if externals is None else dict(externals)
        build = partial(Executable, options=options, variables=variables, externals=self._externals)
        super().__init__(module, constraints, build)

    def __getattr__(self, name: str) -> NoReturn:
        message = f"an executable with open shapes has no attribute {name!r}"
        if isinstance(getattr(Executable, name, None), property | cached_property):
            message += f"; each of its variants has one: use .variant(*arguments).{name}"
        raise AttributeError(message)

    def __reduce__(self) -> tuple[Any, ...]:
        return extensions.reduce(str(self._module), self.options, self.variables, self._externals)
