import pytest

from checkrein.core.keys import Keys
from checkrein.tracing import names
from support.in_process import checkrein
from support.otlp import as_json, as_message, send, send_by_grpc
from support.server import Server, eventually
from support.spans import call, select, task, total, trace_id


@pytest.mark.slow
def test_a_receiver_stores_by_the_main_servers_keys_and_rules(clickhouse_url, project, monkeypatch):
    store = {"CHECKREIN_STORE": clickhouse_url}
    with Server(project / "main", keys=True, env=store) as main:
        (main.folder / "checkrein.toml").write_text('[privacy]\nredact = ["emails"]')
        with Server(project / "receiver", "--ingest-only", "--require-keys", env=store | main.variables()) as receiver:
            receiver.keys = main.keys
            send(receiver, task(1, {names.INPUT: "I am ann@example.com"}), call(1))
            send_by_grpc(receiver, as_message(call(1), call(1, 3)), "ingest")
            send(main, call(1, 3))
            assert receiver.request("/v1/scores", {"trace_id": trace_id(1), "name": "ok", "value": 1}).status == 200
            main.connect(monkeypatch)
            (trace,) = select("SELECT input, value FROM traces JOIN scores USING (trace_id)")
            assert (total().input_tokens, trace["value"], "ann@" in trace["input"]) == (2000, 1, False)

            def status(scope):
                return receiver.request("/v1/traces", as_json(call(1)), scope=scope).status

            assert [status(scope) for scope in ("ingest", "read", None)] == [200, 403, 401]
            assert receiver.request("/api/Store/uncompacted_spans", {}).status == 404
            assert receiver.request("/v1/prompts", {"prompt": "support"}).status == 404
            assert receiver.request("/api/SpanWriter/append_replay", {"spans": []}).status == 404
            assert receiver.request("/api/SpanWriter/append", {"spans": []}).status == 200
            assert b"checkrein_otlp_records" in receiver.request("/metrics").data
            Keys(main.workspace).revoke("ingest")
            eventually(lambda: status("ingest") == 401)
            main.stop()
            assert (status("admin"), receiver.request("/healthz").status) == (200, 200)
    assert not receiver.workspace.home.exists()


def test_a_receiver_refuses_a_store_that_the_main_server_does_not_read(server, monkeypatch):
    assert "needs CHECKREIN_STORE" in checkrein("serve", "--ingest-only", status=2).stderr
    server.connect(monkeypatch)
    monkeypatch.setenv("CHECKREIN_STORE", "clickhouse://127.0.0.1:9/spans")
    assert "does not read" in checkrein("serve", "--ingest-only", status=2).stderr
