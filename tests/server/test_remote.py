"""Behaviour that only the remote backend has."""

import re
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pkgutil import resolve_name

import pytest

from checkrein.core import remote
from checkrein.core.backend import use
from checkrein.core.errors import CheckreinError, UnavailableError
from checkrein.core.wire import adapter, operations
from checkrein.harness import Prompt, get_prompt
from checkrein.server import SERVICES
from checkrein.tracing.store import SpanWriter, Store
from checkrein.versions import PromptRegistry
from support.commands import checkrein, checkrein_json, python
from support.outside import CHECKOUT
from support.server import Server
from support.spans import call, keep, select, task


def test_every_service_is_offered():
    defined = {
        f"checkrein.{'.'.join(path.relative_to(CHECKOUT).with_suffix('').parts)}:{name}"
        for marker in CHECKOUT.glob("*/py.typed")
        for path in marker.parent.rglob("*.py")
        for name in re.findall(r"^class (\w+)\(.*\bService\b", path.read_text(), re.MULTILINE)
    }
    assert defined == set(SERVICES), "list each Service in server/services.py"
    assert len({path.partition(":")[2] for path in SERVICES}) == len(SERVICES), "routes go by the class's name"


@pytest.mark.parametrize("path", SERVICES)
def test_every_operation_has_types_that_can_be_sent_over_http(path):
    for operation in operations(resolve_name(path)).values():
        for name, hint in operation.hints.items():
            if not (name == "return" and operation.returns_table):
                assert adapter(hint).validate_python({}) == {}


def test_an_agent_needs_only_an_address_and_an_ingest_key(server, monkeypatch, project):
    server.connect(monkeypatch)
    use(PromptRegistry).add(Prompt("support", "1.0.0", "Help."))
    server.connect(monkeypatch, "ingest")
    (project / "file").touch()
    monkeypatch.setenv("CHECKREIN_HOME", str(project / "file" / "home"))  # which not even root can make
    python("""
        import os, sys
        from checkrein import tracing
        from checkrein.harness import get_prompt

        def work(user):
            with tracing.task("support", user=user):
                for _ in range(20):
                    assert get_prompt("support@1.0.0").render() == "Help."
                tracing.score("resolved", 1)
            assert tracing.flush()

        work("before")
        if child := os.fork():
            work("parent")
            assert os.waitpid(child, 0)[1] == 0
        else:
            work("child")
        assert not {"duckdb", "pyarrow", "starlette", "grpc"} & set(sys.modules)
    """)
    server.connect(monkeypatch, "read")
    users = select("SELECT user FROM traces JOIN scores USING (trace_id) WHERE version = 'support@1.0.0' ORDER BY 1")
    assert [row["user"] for row in users] == ["before", "child", "parent"]
    assert [path.name for path in project.iterdir()] == ["file"]


def test_commands_run_against_a_server_that_is_itself_local(monkeypatch, project):
    with Server(project / "host", env={"CHECKREIN_URL": "http://127.0.0.1:9"}) as server:
        server.connect(monkeypatch)
        keep(task(1), call(1))
        assert checkrein_json("cost")["total"]["input_tokens"] == 1000
        assert checkrein_json("sql", "SELECT count(*) AS n FROM spans") == [{"n": 2}]
    assert f"{server.url} cannot be reached" in checkrein("traces", status=2).stderr
    assert not (project / ".checkrein").exists()


def test_a_list_over_the_servers_limit_is_split(monkeypatch, project):
    spans = [call(1 + number % 2, number, more={"messages": [{"text": "x" * 400_000}]}) for number in range(2, 9)]
    with Server(project / "host", "--max-body-mib=1") as server:
        server.connect(monkeypatch)
        keep(*spans[:3])
        added = use(Store).add_new(spans)
        assert (added.traces, added.spans, added.duplicates) == (2, 4, 3)
        with pytest.raises(CheckreinError, match="limit of 1 MiB"):
            keep(call(3, more={"text": "x" * 2**20}))


def test_a_server_that_hangs_is_unavailable_and_the_fallback_serves(monkeypatch, project):
    (project / "support.md").write_text("From the file.")
    monkeypatch.setattr(remote, "AGENT_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("CHECKREIN_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(UnavailableError, match="timed out"):
            use(Store).prices()
        assert get_prompt("support", fallback="support.md").render() == "From the file."


@pytest.mark.parametrize(("status", "kind"), [(502, UnavailableError), (404, CheckreinError), (200, CheckreinError)])
def test_a_response_from_another_program_is_recognized(monkeypatch, status, kind):
    paths = []

    class Page(BaseHTTPRequestHandler):
        def do_POST(self):
            paths.append(self.path)
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_error(status)

    with HTTPServer(("127.0.0.1", 0), Page) as other:
        threading.Thread(target=other.handle_request).start()
        monkeypatch.setenv("CHECKREIN_URL", f"http://127.0.0.1:{other.server_port}/under/")
        with pytest.raises(CheckreinError, match=f"answered {status}") as raised:
            use(SpanWriter).append([])
    assert (type(raised.value), paths) == (kind, ["/under/api/SpanWriter/append"])


def test_an_address_without_a_scheme_says_how_to_write_it(monkeypatch):
    monkeypatch.setenv("CHECKREIN_URL", "localhost:4318")
    with pytest.raises(CheckreinError, match="Write it as http://HOST:4318"):
        use(Store)


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("SpanWriter/_append_rows", {"rows": []}, 404, "no operation SpanWriter._append_rows"),
        ("Nothing/get", {}, 404, "no operation Nothing.get"),
        ("Store/trace", {}, 400, "missing a required argument: 'prefix'"),
        ("Store/trace", [1], 400, "a JSON object"),
        ("Store/traces", {"query": {"limit": "many"}}, 400, "query.limit"),
    ],
)
def test_a_bad_call_is_explained(server, path, body, status, words):
    reply = server.request(f"/api/{path}", body)
    assert reply.status == status
    assert words in reply.json()["message"]
