"""How many threads a program gets."""

from __future__ import annotations

import os

from slicewise.runtime.system import allowed_cpus, cpu_quota, cpus_before_binding


def default_threads() -> int:
    """The CPUs that this process may use: by its affinity, its cgroup and OMP_NUM_THREADS."""
    cpus = len(cpus_before_binding()) or allowed_cpus()
    # Further numbers in the list are for nested loops. OpenMP too ignores a value that is wrong.
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    limit = int(asked) if asked.isdecimal() else 0
    return max(1, int(min(cpus, cpu_quota(), limit or cpus)))
