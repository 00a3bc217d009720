import pytest

from slicewise.runtime.native.library import library
from slicewise.runtime.threads import POOL


@pytest.fixture
def openmp():
    """The record of the process, set to use threads however busy the machine is."""
    process = library().process
    POOL.connect(process)
    if not process.start_team:
        pytest.skip("OpenMP is not installed")
    forgiven, process.forgiven, process.alone_until = process.forgiven, 1 << 60, 0
    yield process
    process.forgiven, process.alone_until = forgiven, 0
