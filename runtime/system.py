"""All that slicewise asks of the operating system from Python, and all that differs between them.

This module imports on any system. The native runtime calls POSIX's C functions besides.
"""

from __future__ import annotations

import ctypes
import math
import mmap
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from slicewise.hlo.errors import UnsupportedError

IS_POSIX = sys.platform != "win32"
PAGE_BYTES = mmap.PAGESIZE
# Arguments for the native runtime's calls of `clock_gettime`, `mmap` and `madvise`.
MONOTONIC_CLOCK = time.CLOCK_MONOTONIC if IS_POSIX else 0
READ_AND_WRITE = mmap.PROT_READ | mmap.PROT_WRITE if IS_POSIX else 0
PRIVATE_MEMORY = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS if IS_POSIX else 0
USE_HUGE_PAGES: int | None = getattr(mmap, "MADV_HUGEPAGE", None)

# LLVM's library has GNU's entry points too. Homebrew and MacPorts keep it off the search path.
_MACOS_FOLDERS = ("", "/opt/homebrew/opt/libomp/lib/", "/usr/local/opt/libomp/lib/")
OPENMP_LIBRARIES = (
    tuple(f"{folder}libomp.dylib" for folder in (*_MACOS_FOLDERS, "/opt/local/lib/libomp/"))
    if sys.platform == "darwin"
    else ("libgomp.so.1",)
)
_CACHE_SIZES = (188, 191)  # Names for `sysconf` that Python does not spell.
_FORKED_WITHOUT_EXEC = 0x40  # One of Linux's flags of a process.


def require_native_code() -> None:
    if not IS_POSIX:
        raise UnsupportedError(
            "slicewise compiles programs on Linux and macOS, not on Windows: use WSL. "
            "Parsing, interpreting, AliasScopes and the analyses work here"
        )


def at_fork(**hooks: Callable[[], object]) -> None:
    """As `os.register_at_fork`, where there is such a thing as a fork."""
    if IS_POSIX:
        os.register_at_fork(**hooks)


def was_forked() -> bool:
    """Whether this process is a copy of its parent. Only Linux tells."""
    try:
        after_name = Path("/proc/self/stat").read_bytes().rpartition(b")")[2]
    except OSError:
        return False
    return bool(int(after_name.split()[6]) & _FORKED_WITHOUT_EXEC)


def allowed_cpus() -> int:
    """How many CPUs this thread may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def core_caches() -> list[int]:
    """The bytes of a core's first data cache and of its second cache. Only glibc tells."""
    with suppress(ValueError, OSError):
        sizes = [os.sysconf(name) for name in _CACHE_SIZES if sys.platform == "linux"]
        if all(size > 0 for size in sizes):
            return sizes
    return []


def cpu_quota(
    root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> float:
    """The tightest quota, in CPUs, of the process's control groups and those above them."""
    quota = math.inf
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers:
                mounts, files = [root], ["cpu.max"]
            elif "cpu" in controllers.split(","):
                # In version 1, a mount's name may list its controllers in another order.
                mounts = [each for each in root.iterdir() if "cpu" in each.name.split(",")]
                files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
            else:
                continue
            group = Path(path.lstrip("/"))
            for folder in (mount / level for mount in mounts for level in (group, *group.parents)):
                with suppress(OSError):
                    texts = [(folder / name).read_text() for name in files]
                    allowed, period = " ".join(texts).split()
                    if allowed not in ("max", "-1"):
                        quota = min(quota, int(allowed) / int(period))
    return quota


def loaded_openmp() -> ctypes.CDLL | None:
    """OpenMP's library, if slicewise or anyone else has loaded it."""
    return _first_library(os.RTLD_NOLOAD) if IS_POSIX else None


def load_openmp() -> ctypes.CDLL | None:
    """OpenMP's library, if it is installed."""
    # With OMP_PROC_BIND, loading ties this thread to one CPU, and with it all that it starts later.
    with _affinity_kept():
        return loaded_openmp() or _first_library(ctypes.DEFAULT_MODE)


def _first_library(mode: int) -> ctypes.CDLL | None:
    for name in OPENMP_LIBRARIES:
        with suppress(OSError):
            return ctypes.CDLL(name, mode)
    return None


@contextmanager
def _affinity_kept() -> Iterator[None]:
    before = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    yield
    if before and before != os.sched_getaffinity(0):
        os.sched_setaffinity(0, before)
