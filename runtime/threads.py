"""How many threads a program gets, and the OpenMP pool that it runs on.

A pool belongs to the thread that started it. A child of `fork` inherits that thread's record of
its pool but not the workers, and would wait for them forever. So the pool is ended before each
fork, and parent and child each start a new one when they next need it.
"""

from __future__ import annotations

import ctypes
import os

from slicewise.runtime.native.records import Process
from slicewise.runtime.system import (
    allowed_cpus,
    at_fork,
    cpu_quota,
    load_openmp,
    loaded_openmp,
    was_forked,
)

_SOFT_PAUSE = 1
_FORGIVEN_NANOSECONDS = 500_000  # More than waking a worker takes, and less than a time slice.


def default_threads() -> int:
    """The CPUs that this process may use: by its affinity, its cgroup and OMP_NUM_THREADS."""
    openmp = loaded_openmp()
    # Once OpenMP binds threads to CPUs, only it remembers how many the process had.
    cpus = openmp.omp_get_num_procs() if openmp and openmp.omp_get_proc_bind() else allowed_cpus()
    # Further numbers in the list are for nested loops. OpenMP too ignores a value that is wrong.
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    limit = int(asked) if asked.isdecimal() else 0
    return max(1, int(min(cpus, cpu_quota(), limit or cpus)))


class _Pool:
    def __init__(self) -> None:
        # Another library may have used OpenMP in a parent, before this module could end the pool.
        self._is_stranded = loaded_openmp() is not None and was_forked()
        self._ended_for_fork = True
        self._process: Process | None = None
        at_fork(before=self._before_fork, after_in_child=self._in_child)

    def connect(self, process: Process) -> None:
        """Give the native code the pool's functions. Without them it runs on one thread."""
        if self._is_stranded or process.start_team or (openmp := load_openmp()) is None:
            return
        self._process, process.forgiven = process, _FORGIVEN_NANOSECONDS
        process.team_member, process.team_size, process.start_team = (
            ctypes.cast(openmp[name], ctypes.c_void_p).value
            for name in ("omp_get_thread_num", "omp_get_num_threads", "GOMP_parallel")
        )

    def _before_fork(self) -> None:
        openmp = loaded_openmp()
        if openmp is not None and not self._is_stranded:
            pause = getattr(openmp, "omp_pause_resource_all", None)  # New in GCC 9.
            self._ended_for_fork = pause is not None and pause(_SOFT_PAUSE) == 0

    def _in_child(self) -> None:
        if not self._ended_for_fork:
            self._is_stranded = True
            if self._process is not None:
                self._process.start_team = 0


POOL = _Pool()
