import pytest

from support.hip.child import Child
from support.hip.runtime import build_library


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    """A process in which a stand-in can take HIP's place."""
    build_library(folder := tmp_path_factory.mktemp("rocm"))
    with Child(folder) as child:
        yield child
