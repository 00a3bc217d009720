"""What slicewise's objects pickle as: plain data, given to a function of this module.

Stored pickles name the `restore` functions, so those names and this module never change.
An executable pickles as its program and options, and is compiled again where it arrives.
"""

from __future__ import annotations

import copyreg
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from slicewise import extensions
from slicewise.compiler import compile
from slicewise.hlo.errors import UnsupportedError
from slicewise.hlo.ir import Module
from slicewise.hlo.types import ELEMENT_OF_DTYPE, ELEMENT_TYPES
from slicewise.hlo.variables import DEFAULT_VARIABLES, Key, Variables
from slicewise.options import Options
from slicewise.reading import parse

FORMAT_VERSION = 1

Recipe = tuple[Callable[..., Any], tuple[Any, ...]]  # What `__reduce__` returns.
StoredArray = tuple[str, tuple[int, ...], bytes]  # Element type, shape and contents.


def reduce(
    text: str,
    options: Options,
    variables: Variables,
    externals: Mapping[str, Callable[..., Any]] | None,
) -> Recipe:
    """For any executable that these arguments of `compile` make."""
    fields = {
        "text": text,
        "options": _without_later_defaults(vars(options)),
        "variables": None if variables is DEFAULT_VARIABLES else variables,
        "externals": None if externals is None else dict(externals),
    }
    return restore, (FORMAT_VERSION, fields)


def restore(version: int, fields: Mapping[str, Any]) -> Any:
    _require_known(version)
    bindings = {key: fields[key] for key in ("variables", "externals")}
    return compile(fields["text"], **fields["options"], **bindings)


def reduce_jit(function: Callable[..., Any], keywords: Mapping[str, Any]) -> Recipe:
    return restore_jit, (FORMAT_VERSION, function, _without_later_defaults(keywords))


def restore_jit(version: int, function: Callable[..., Any], keywords: Mapping[str, Any]) -> Any:
    _require_known(version)
    return extensions.jit(function, **keywords)


def _reduce_module(module: Module) -> Recipe:
    return restore_module, (FORMAT_VERSION, str(module))


def restore_module(version: int, text: str) -> Module:
    _require_known(version)
    return parse(text)


def _reduce_variables(store: Variables) -> Recipe:
    if store is DEFAULT_VARIABLES:
        return restore_variables, (FORMAT_VERSION, None)
    arrays = {key: store[key] for key in store}
    stored = {k: (ELEMENT_OF_DTYPE[x.dtype].name, x.shape, x.tobytes()) for k, x in arrays.items()}
    return restore_variables, (FORMAT_VERSION, stored)


def restore_variables(version: int, stored: Mapping[Key, StoredArray] | None) -> Variables:
    _require_known(version)
    if stored is None:
        return DEFAULT_VARIABLES
    store = Variables()
    for key, (element, shape, contents) in stored.items():
        store[key] = np.frombuffer(contents, ELEMENT_TYPES[element].dtype).reshape(shape)
    return store


def _without_later_defaults(options: Mapping[str, Any]) -> dict[str, Any]:
    """An option that the first release lacked is stored only if it is set, so it reads the rest."""
    return {key: value for key, value in options.items() if value or key != "flush_denormals"}


def _require_known(version: int) -> None:
    if version > FORMAT_VERSION:
        raise UnsupportedError(
            f"this was pickled in format {version}, and this slicewise reads formats "
            f"up to {FORMAT_VERSION}: upgrade slicewise"
        )


# These classes live below this module, and so cannot name it themselves.
copyreg.pickle(Module, _reduce_module)
copyreg.pickle(Variables, _reduce_variables)
