"""Run compare.py, with the same arguments, while other processes keep every core busy.

python benchmarks/busy.py benchmarks/everyday.py --only mlp_grad --mean
"""

import multiprocessing
import sys

import compare

from slicewise.runtime.system import allowed_cpus


def spin() -> None:
    while True:
        pass


if __name__ == "__main__":
    for _ in range(allowed_cpus()):
        multiprocessing.Process(target=spin, daemon=True).start()
    sys.exit(compare.main())
