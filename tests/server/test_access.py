import grpc
import pytest

from checkrein.core.backend import use
from checkrein.core.errors import AccessError, CheckreinError
from checkrein.core.keys import Keys
from checkrein.tracing.storage import MIN_SEGMENT_SPANS, read_manifest
from checkrein.tracing.store import Store
from support.commands import checkrein, checkrein_json
from support.otlp import as_message, send, send_by_grpc
from support.server import Server
from support.spans import select, task


@pytest.mark.parametrize(
    ("path", "body", "allowed"),
    [
        ("/v1/traces", {}, "ingest"),
        ("/v1/logs", {}, "ingest"),
        ("/v1/scores", [], "ingest"),
        ("/api/SpanWriter/append", {"spans": []}, "ingest"),
        ("/api/Store/prices", {}, "ingest read"),
        ("/api/Store/sql", {"query": "SELECT 1"}, "read"),
        ("/metrics", None, "read"),
        ("/api/Store/compact", {}, ""),
        ("/api/Keys/issued", {}, ""),
    ],
)
def test_each_route_asks_for_its_scope(server, path, body, allowed):
    statuses = {scope: server.request(path, body, scope=scope).status for scope in (None, "ingest", "read", "admin")}
    assert statuses == {None: 401, "ingest": 403, "read": 403} | dict.fromkeys([*allowed.split(), "admin"], 200)


def test_grpc_asks_for_a_key_too(server):
    for scope, code in ((None, grpc.StatusCode.UNAUTHENTICATED), ("read", grpc.StatusCode.PERMISSION_DENIED)):
        with pytest.raises(grpc.RpcError) as raised:
            send_by_grpc(server, as_message(task(1)), scope)
        assert raised.value.code() == code
    send_by_grpc(server, as_message(task(2)), "ingest")
    assert Store(server.workspace).uncompacted_spans() == 1


def test_health_needs_no_key_and_a_key_works_under_any_name(server):
    assert server.request("/healthz", scope=None).json() == {"status": "ok"}
    assert server.request("/v1/traces", {}, {"Host": "traces.example"}).status == 200


def test_a_key_is_shown_once_stored_hashed_and_refused_once_revoked(server, monkeypatch):
    server.connect(monkeypatch)
    secret = checkrein("keys", "create", "laptop", "--scope", "read").stdout.strip()
    listed = checkrein("keys", "list").stdout
    assert "laptop" in listed and secret not in listed
    assert not any(secret.encode() in path.read_bytes() for path in server.folder.rglob("*") if path.is_file())
    with monkeypatch.context() as laptop:
        laptop.setenv("CHECKREIN_API_KEY", secret)
        store = use(Store)
        with pytest.raises(AccessError, match="scope admin, and the key has only read"):
            use(Keys).create("mine", ["admin"])
    assert store.uncompacted_spans() == 0
    assert checkrein_json("keys", "revoke", "laptop")["scopes"] == ["read"]
    with pytest.raises(AccessError, match="unknown or revoked"):
        store.uncompacted_spans()


def test_an_endless_query_is_stopped(monkeypatch):
    monkeypatch.setattr("checkrein.tracing.queries.sql.MAX_SQL_SECONDS", 0.5)
    with pytest.raises(CheckreinError, match="was stopped after"):
        select("SELECT sum(hash(range)) FROM range(10_000_000_000)")


def test_another_address_is_refused_while_there_is_no_key():
    done = checkrein("serve", "--host", "0.0.0.0", "--port=0", "--grpc-port=0", "--no-dashboard", status=2)
    assert "checkrein keys create" in done.stderr


def test_with_no_keys_only_this_machine_and_no_web_page_is_served(project):
    with Server(project / "host") as server:

        def status(**headers):
            return server.request("/v1/traces", {}, headers).status

        assert {status(), status(Host="localhost:1"), status(Host="[::1]:1"), status(Origin=server.url)} == {200}
        assert {status(Host=name) for name in ("site.example", "localhost.site.example", "127.0.0.1.example")} == {403}
        assert {status(Origin=site) for site in ("https://site.example", "http://localhost:3000", "null")} == {403}
        assert {status(**{name: "for=203.0.113.7"}) for name in ("Forwarded", "X-Forwarded-For", "X-Real-IP")} == {403}


@pytest.mark.parametrize(
    "query",
    [
        "FROM '{folder}/private.csv'",
        "FROM read_blob('{folder}/.checkrein/catalog.sqlite')",
        "FROM glob('{folder}/*')",
        "FROM query('FROM read_csv(''{folder}/private.csv'')')",
        "SELECT 1; COPY (SELECT 1) TO '{folder}/made'",
        "ATTACH '{folder}/made'",
        "FROM enable_logging(storage = 'file', storage_path = '{folder}/made')",
        "FROM enable_profiling(format = 'json', save_location = '{folder}/made.json')",
        "COPY (SELECT 1) TO '{segment}' (USE_TMP_FILE false)",
        "WITH copied AS (COPY (SELECT 1) TO '{segment}' (USE_TMP_FILE false)) SELECT 1",
        "FROM enable_logging(storage = 'file', storage_path = '{segment}')",
        "FROM enable_profiling(format = 'no_output', save_location = '{segment}')",
    ],
)
def test_sql_over_the_network_touches_no_other_file(server, monkeypatch, query):
    (server.folder / "private.csv").write_text("word\nprivate\n")
    send(server, *(task(number + 1) for number in range(MIN_SEGMENT_SPANS)))
    (segment,) = read_manifest(server.workspace).raw
    server.connect(monkeypatch, "read")
    with pytest.raises(CheckreinError) as raised:
        select(query.format(folder=server.folder, segment=segment.path))
    assert type(raised.value) is CheckreinError
    assert server.log()[-1]["status"] == 400
    assert not list(server.folder.glob("made*"))
    assert select("SELECT count(*) AS n FROM spans") == [{"n": MIN_SEGMENT_SPANS}]
