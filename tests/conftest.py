import os

import pytest
from hypothesis import HealthCheck, settings

from support.local_model import local_model, local_model_url  # noqa: F401 (fixtures)
from support.model_server import ModelServer
from support.server import Server

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=50, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """Every test works in an empty folder with a workspace of its own, and with no real key."""
    for name in list(os.environ):
        if name.startswith(("CHECKREIN_", "OPENAI_", "ANTHROPIC_", "OTEL_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("CHECKREIN_HOME", str(tmp_path / ".checkrein"))
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:9")  # a download fails here, on loopback
    monkeypatch.setattr("checkrein.harness.rollouts.watching._watches", {})  # as a new process, it knows no label
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def model_server(monkeypatch):
    """A stand-in for the paid model, which the `openai` package finds through its variables."""
    with ModelServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "test-key")
        yield server


@pytest.fixture(scope="session")
def _shared_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), keys=True) as running:
        yield running


@pytest.fixture
def server(_shared_server):
    """A real server that asks for keys, and holds nothing else yet."""
    _shared_server.empty()
    return _shared_server


@pytest.fixture(params=["local", "remote"])
def backend(request, monkeypatch, project):
    """Runs a test on a workspace, and again through a server. Gives the folder whose checkrein.toml then counts."""
    if request.param == "local":
        yield project
    else:
        server = request.getfixturevalue("server")
        server.connect(monkeypatch)
        yield server.folder
        assert not (project / ".checkrein").exists(), "remote mode touched a workspace"
