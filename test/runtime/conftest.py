import pytest

import berth
from berth._compiler import client
from berth._compiler.messages import Compile
from support.small_models import two_layers


@pytest.fixture(scope="session")
def program():
    return berth.compile(two_layers(), dims={"batch": [1, 2]})


@pytest.fixture
def artifact(program, tmp_path):
    path = tmp_path / "model.berth"
    program.save(path)
    return path


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BERTH_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiles(empty_cache, monkeypatch):
    """The compile requests that reach a worker, starting from an empty cache."""
    requests, ask = [], client.ask

    def record(request, progress=None):
        if isinstance(request, Compile):
            requests.append(request)
        return ask(request, progress)

    monkeypatch.setattr(client, "ask", record)
    return requests
