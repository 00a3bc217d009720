"""The disk cache: one file for each entry, named by a hash of all that went into it.

A file is a checksum and a pickle. It is written under another name and then renamed, so a reader
sees all of it or none. Reading renews its time, and the oldest files go when the folder is full.
"""

from __future__ import annotations

import hashlib
import importlib.util
import os
import pickle
import re
import sys
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np
import platformdirs

from slicewise.runtime.llvm import host_target

MAX_BYTES = 512 << 20
MAX_ENTRIES = 4096
_PACKAGES = ("hlo", "analysis", "passes", "loops", "buffers", "emitter", "runtime")
# The user names the folder, so it may hold files that are not ours to delete.
_OUR_FILE = re.compile(r"[0-9a-f]{64}\.slicewise(\.[0-9a-f]{16})?")
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_unwritable: set[Path] = set()


@dataclass(frozen=True)
class Slot:
    """The place of one entry."""

    path: Path

    def is_filled(self) -> bool:
        return os.path.isfile(self.path)

    def read(self) -> Any:
        """The entry, or None if it is absent or damaged."""
        try:
            content = memoryview(self.path.read_bytes())
        except OSError:
            return None
        payload = content[_CHECKSUM_BYTES:]
        if content[:_CHECKSUM_BYTES] != self._checksum(payload):
            return None
        with suppress(OSError):
            os.utime(self.path)
        return pickle.loads(payload)

    def write(self, entry: object) -> None:
        payload, folder = pickle.dumps(entry, pickle.HIGHEST_PROTOCOL), self.path.parent
        if _CHECKSUM_BYTES + len(payload) > MAX_BYTES:
            return
        draft = folder / f"{self.path.name}.{os.urandom(8).hex()}"
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft.write_bytes(self._checksum(payload) + payload)
            draft.replace(self.path)
            _trim(folder)
        except OSError as error:
            with suppress(OSError):
                draft.unlink()
            if folder not in _unwritable:
                _unwritable.add(folder)
                warnings.warn(
                    f"slicewise cannot write its cache in {folder}: {error.strerror}. "
                    "Set SLICEWISE_CACHE to another folder, or to 'off'.",
                    RuntimeWarning,
                    stacklevel=2,
                )

    def _checksum(self, payload: bytes | memoryview) -> bytes:
        checksum = hashlib.sha256(self.path.name.encode())
        checksum.update(payload)
        return checksum.digest()


def slot_for(key: Callable[[], Iterable[str]]) -> Slot | None:
    """The slot for a key on this processor and these versions; None if the cache is off."""
    setting = os.environ.get("SLICEWISE_CACHE")
    if setting == "off":
        return None
    folder = Path(setting).expanduser() if setting else platformdirs.user_cache_path("slicewise")
    name = hashlib.sha256()
    for part in (repr(host_target()), _versions(), *key()):
        name.update(hashlib.sha256(part.encode(errors="surrogatepass")).digest())
    return Slot(folder / f"{name.hexdigest()}.slicewise")


def _trim(folder: Path) -> None:
    files = []
    for file in os.scandir(folder):
        if _OUR_FILE.fullmatch(file.name):
            with suppress(FileNotFoundError):  # Another process is trimming too.
                status = file.stat()
                files.append((status.st_mtime_ns, status.st_size, file.path))
    total = 0
    for count, (_, size, path) in enumerate(sorted(files, reverse=True), 1):
        total += size
        if total > MAX_BYTES or count > MAX_ENTRIES:
            Path(path).unlink(missing_ok=True)


@cache
def _versions() -> str:
    """The libraries' versions, and a stamp of the sources, which change between releases too."""
    folders: list[str] = []
    for package in ("slicewise", *(f"slicewise.{name}" for name in _PACKAGES)):
        spec = importlib.util.find_spec(package)
        assert spec and spec.submodule_search_locations
        folders += spec.submodule_search_locations
    sources = {
        os.path.join(parent, name)
        for folder in folders
        for parent, _, names in os.walk(folder)
        for name in names
        if name.endswith(".py")
    }
    stamps = [(path, (s := os.stat(path)).st_size, s.st_mtime_ns) for path in sorted(sources)]
    return repr((sys.version, sys.abiflags, llvmlite.__version__, np.__version__, stamps))
