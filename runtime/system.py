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
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from slicewise.hlo.errors import UnsupportedError

IS_POSIX = sys.platform != "win32"
PAGE_BYTES = mmap.PAGESIZE
# Arguments for the native runtime's calls of `clock_gettime`, `mmap` and `madvise`.
MONOTONIC_CLOCK = time.CLOCK_MONOTONIC if IS_POSIX else 0
READ_AND_WRITE = mmap.PROT_READ | mmap.PROT_WRITE if IS_POSIX else 0
PRIVATE_MEMORY = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS if IS_POSIX else 0
USE_HUGE_PAGES: int | None = getattr(mmap, "MADV_HUGEPAGE", None)
HAS_AFFINITY = hasattr(os, "sched_getaffinity")

_CACHE_SIZES = (188, 191)  # Names for `sysconf` that Python does not spell.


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


def allowed_cpus() -> int:
    """How many CPUs this thread may run on."""
    return len(os.sched_getaffinity(0)) if HAS_AFFINITY else os.cpu_count() or 1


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


def cpus_before_binding() -> set[int]:
    """With OMP_PROC_BIND, a library that loads OpenMP ties its thread to one CPU.

    Only OpenMP then remembers which CPUs the process had. Without that, the set is empty.
    """
    cpus: set[int] = set()
    with suppress(OSError, AttributeError):
        openmp = ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD)
        for place in range(openmp.omp_get_num_places() if openmp.omp_get_proc_bind() else 0):
            numbers = (ctypes.c_int * openmp.omp_get_place_num_procs(place))()
            openmp.omp_get_place_proc_ids(place, numbers)
            cpus.update(numbers)
    return cpus
