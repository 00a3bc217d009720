import pytest

from slicewise.runtime.native.library import library


@pytest.fixture
def sharing():
    """The record of the process, set to use threads however busy the machine is."""
    process = library().process
    forgiven, process.forgiven, process.alone_until = process.forgiven, 1 << 60, 0
    yield process
    process.forgiven, process.alone_until = forgiven, 0
