import os
import signal
import uuid

import pytest
from hypothesis import HealthCheck, settings

from checkrein.tracing.clickhouse import ClickHouseClient as ClickHouse
from support.clickhouse import running_clickhouse
from support.embedders import embedder, real_embedder  # noqa: F401 (fixtures)
from support.isolation import finish_deliveries, isolation  # noqa: F401 (a fixture)
from support.local_model import local_model, local_model_url  # noqa: F401 (fixtures)
from support.model_server import ModelServer
from support.server import Server
from support.vocabulary import vocabulary  # noqa: F401 (a fixture)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=50, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and so would every child that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """Every test works in an empty folder with a workspace of its own, and with no real key."""
    for name in list(os.environ):
        if name.startswith(("CHECKREIN_", "OPENAI_", "ANTHROPIC_", "OTEL_", "AWS_", "GEMINI_", "GOOGLE_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("CHECKREIN_HOME", str(tmp_path / ".checkrein"))
    monkeypatch.setenv("CHECKREIN_ROLLOUTS__AUTO_CONTROL", "false")  # a test takes each control step itself
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:9")  # a download fails here, on loopback
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")  # or botocore asks for cloud credentials
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "no-vocabulary")  # so that counts are the same on every machine
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", "no-models")  # as on a fresh machine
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
def server(request, engine, tmp_path_factory):
    """A real server that asks for keys, and holds nothing else yet."""
    if engine == "files":
        (shared := request.getfixturevalue("_shared_server")).empty()
        yield shared
    else:
        with Server(tmp_path_factory.mktemp("server"), keys=True) as own:
            yield own


@pytest.fixture(params=["local", "remote"])
def backend(request, monkeypatch, project):
    """Run a test on a workspace, and again through a server. Yield the folder whose checkrein.toml is in effect."""
    if request.param == "local":
        yield project
    else:
        server = request.getfixturevalue("server")
        server.connect(monkeypatch)
        yield server.folder
        assert not (project / ".checkrein").exists(), "remote mode touched a workspace"


@pytest.fixture(scope="session")
def _clickhouse_server(tmp_path_factory):
    with running_clickhouse(tmp_path_factory.mktemp("clickhouse")) as url:
        yield url


@pytest.fixture
def clickhouse_url(_clickhouse_server):
    """Yield the address of a ClickHouse database that does not exist yet."""
    yield (url := f"{_clickhouse_server}/test_{uuid.uuid4().hex}")
    server = ClickHouse(url)
    server.run(f"DROP DATABASE IF EXISTS {server.database} SYNC")


@pytest.fixture(autouse=True)
def engine(request, project, monkeypatch):
    if (name := getattr(request, "param", "files")) == "clickhouse":
        monkeypatch.setenv("CHECKREIN_STORE", request.getfixturevalue("clickhouse_url"))
    return name


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_teardown():
    finish_deliveries()  # while the test's fixtures, such as its server, still exist


def pytest_addoption(parser):
    parser.addoption(
        "--both-engines", action="store_true", help="run every test on ClickHouse too, not only the marked ones"
    )


def pytest_generate_tests(metafunc):
    """Run each test that is marked `both_engines` again on ClickHouse, as a slow test."""
    marker = metafunc.definition.get_closest_marker
    is_wanted = marker("both_engines") or metafunc.config.getoption("--both-engines")
    if is_wanted and not marker("one_engine"):
        metafunc.parametrize("engine", ["files", pytest.param("clickhouse", marks=pytest.mark.slow)], indirect=True)


def pytest_make_parametrize_id(val, argname):
    """Leave bytes out of test ids. Compressed bytes contain a timestamp, and all workers must see the same ids."""
    return argname if isinstance(val, bytes) else None
