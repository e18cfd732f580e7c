"""The REST API of hosted agents, on a real server. Every answer is checked against the OpenAPI document."""

import contextlib
import json
import math
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest
import urllib3
from openapi_spec_validator import validate
from prometheus_client.parser import text_string_to_metric_families
from pydantic import BaseModel

from checkrein.core.audit import AuditLog
from checkrein.core.backend import use
from checkrein.core.keys import Keys
from checkrein.harness import Agent, ModelError, ScriptedModel, tool
from checkrein.tracing.store import load_trace
from support.commands import python
from support.hosting import name_targets, obedient, working
from support.in_process import checkrein, checkrein_json
from support.server import eventually


def scope_for(route):
    return "approve" if route.endswith(("approve", "reject")) else "run"


class Api:
    def __init__(self, server):
        self.server, self.document = server, server.request("/v1/openapi.json", scope=None).json()

    def __call__(self, path, body=None, headers=None, status=200, scope="run"):
        reply = self.server.request(path, body, headers, scope)
        assert reply.status == status, reply.data
        route = self.document["paths"][re.sub("(?<=/tasks/)[^/]+", "{id}", path.partition("?")[0])]
        described = route["get" if body is None else "post"]["responses"][str(status)]
        assert all(name in reply.headers for name in described.get("headers", ()))
        self.check(reply.json(), described["content"]["application/json"]["schema"])
        return reply.json()

    def check(self, value, schema):
        jsonschema.Draft202012Validator(schema | {"components": self.document["components"]}).validate(value)

    def submit(self, input="hello", agent="support", **fields):
        return self("/v1/tasks", {"agent": agent, "input": input} | fields, status=201)["id"]

    def wait_for(self, id):
        return self(f"/v1/tasks/{id}?wait=100")

    def order(self, id, verb, status=200, **fields):
        return self(f"/v1/tasks/{id}/{verb}", fields, status=status, scope=scope_for(verb))

    @contextlib.contextmanager
    def events(self, id, query="", **headers):
        headers["Authorization"] = f"Bearer {self.server.keys['run']}"
        url = f"{self.server.url}/v1/tasks/{id}/events{query}"
        with urllib3.request("GET", url, headers=headers, preload_content=False, retries=False, timeout=100) as reply:
            assert reply.headers["Content-Type"].startswith("text/event-stream")
            yield self._parsed(reply)

    def _parsed(self, reply):
        text = b""
        for chunk in reply.read_chunked():
            *blocks, text = (text + chunk).split(b"\n\n")
            for block in blocks:
                if block.startswith(b"id: "):
                    id, kind, data = (line.decode().partition(": ")[2] for line in block.split(b"\n"))
                    self.check(json.loads(data), {"$ref": f"#/components/schemas/{kind.title()}Event"})
                    yield int(id), kind, json.loads(data)


@pytest.fixture
def api(server, monkeypatch):
    name_targets(server.folder, "support", "other")
    server.connect(monkeypatch)
    return Api(server)


@pytest.fixture
def gate():
    """A tool that sets `begun` when it starts, and returns once `let` is set."""

    @tool(effect="read")
    def hold() -> str:
        """Wait."""
        hold.begun.set()
        assert hold.let.wait(100)
        return "held"

    hold.begun, hold.let = threading.Event(), threading.Event()
    yield hold
    hold.let.set()


@pytest.fixture
def refund():
    @tool(approval=True)
    def refund(amount: int = 5) -> str:
        """Refund."""
        refund.paid.append(amount)
        return f"paid {amount}"

    refund.paid = []
    return refund


def test_the_document_is_valid_and_has_each_route_with_its_scope(api):
    validate(api.document)
    id, paths = api.submit(), api.document["paths"]
    routes = {path: paths[path] for path in paths if path.startswith(("/v1/agents", "/v1/tasks"))}
    assert sum(map(len, routes.values())) == 10
    for path, method in ((each, method) for each in routes for method in routes[each]):
        allowed = {scope_for(path), *["approve"] * (method == "get" and "tasks" in path)}
        assert {scope for each in routes[path][method]["security"] for scope in each["key"]} == allowed
        for scope in {None, *api.server.keys} - {"admin", *allowed}:
            api(path.format(id=id), {} if method == "post" else None, status=403 if scope else 401, scope=scope)
    assert api("/v1/tasks?status=queued", scope="approve")["tasks"] == [api(f"/v1/tasks/{id}", scope="approve")]


def test_a_run_key_does_nothing_else_and_a_work_key_alone_takes_no_task(api):
    for path, body in (
        ("/v1/traces", {}),
        ("/metrics", None),
        ("/api/TaskQueue/tasks", {}),
        ("/api/TaskAdmin/tasks", {}),
    ):
        assert api.server.request(path, body, scope="run").status == 403
    statuses = {
        scope: api.server.request("/api/Dispatcher/exchange", {}, scope=scope).status for scope in api.server.keys
    }
    assert statuses == dict.fromkeys(statuses, 403) | {"admin": 400}


def test_a_task_says_that_it_needs_a_worker_and_then_runs_as_its_own_trace(api):
    id = api.submit({"order": 7}, user=42, metadata={"tenant": "acme"})
    assert "`checkrein worker`" in api(f"/v1/tasks/{id}?wait=0.01")["reason"]
    assert api("/v1/agents")["agents"][1] == {"name": "support", "workers": 0, "queued": 1}
    assert "a worker" in checkrein("tasks").stdout
    with working(support=obedient()):
        task = api.wait_for(id)
        assert api("/v1/agents")["agents"][1] == {"name": "support", "workers": 1, "queued": 0}
    assert (task["status"], task["output"], task["reason"], task["user"]) == ("completed", '{"order":7}', None, "42")
    trace = load_trace(id)
    assert 0 < task["cost_usd"] == pytest.approx(trace.cost_usd)
    assert trace.top.facts["user"] == "42"
    assert "`checkrein worker`" in api(f"/v1/tasks/{api.submit()}")["reason"]


def test_each_kind_of_target_and_failure_gives_its_status_and_output(api):
    class Parcel(BaseModel):
        days: int

    def scripted(line, instructions="Help.", **options):
        return Agent("a", instructions=instructions, model=ScriptedModel([line]), **options)

    def garbled(input):
        raise ValueError("half \ud83d")

    targets = {
        "typed": (scripted('{"days": 2}', output=Parcel), "completed", {"days": 2}, None),
        "brief": (scripted("007", durable=False), "completed", "007", None),
        "function": (lambda input: [input], "completed", ["hello"], None),
        "raises": (lambda input: 1 / 0, "failed", None, "ZeroDivisionError"),
        "odd": (lambda input: ["half \ud83d", 10**30, math.nan], "completed", ["half ?", 10**30, None], None),
        "garbled": (garbled, "failed", None, "half ?"),
        "refused": (scripted(ModelError("No such model.", "bad_request")), "failed", None, "No such model"),
        "unfilled": (scripted("", "Help at {{ shop }}."), "failed", None, "shop"),
    }
    name_targets(api.server.folder, *targets)
    ids = {name: api.submit(agent=name) for name in targets}
    with working(**{name: each[0] for name, each in targets.items()}):
        for name, (_, status, output, reason) in targets.items():
            task = api.wait_for(ids[name])
            assert (task["status"], task["output"]) == (status, output), task
            assert reason in task["reason"] if reason else task["reason"] is None
            assert load_trace(ids[name]).status == status


def test_an_idempotency_key_makes_one_task_and_is_refused_with_another_body(api):
    body, key = {"agent": "support", "input": {"a": 1, "b": 2}}, {"Idempotency-Key": "order-7"}
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda _: api.server.request("/v1/tasks", body, key, "run"), range(6)))
    assert sorted(reply.status for reply in replies) == [200] * 5 + [201]
    (id,) = {reply.json()["id"] for reply in replies}
    assert api("/v1/tasks", '{"input": {"b": 2, "a": 1}, "agent": "support"}', key)["id"] == id
    for change in ({"input": "other"}, {"agent": "other"}, {"priority": 1}):
        assert id in api("/v1/tasks", body | change, key, status=409)["message"]
    with working(support=obedient()):
        assert api("/v1/tasks?wait=100", body, key)["status"] == "completed"
    assert [task["id"] for task in api("/v1/tasks")["tasks"]] == [id]


def test_a_full_queue_says_when_to_retry_and_stores_nothing(api):
    name_targets(api.server.folder, "support", max_queued=2)
    body, key = {"agent": "support", "input": "hi"}, {"Idempotency-Key": "first"}
    first, _ = api("/v1/tasks", body, key, status=201), api.submit()
    assert "queue is full" in api("/v1/tasks", body, {"Idempotency-Key": "third"}, status=503)["message"]
    assert api("/v1/tasks", body, key)["id"] == first["id"]
    api.order(first["id"], "stop")
    api("/v1/tasks", body, {"Idempotency-Key": "third"}, status=201)


def test_a_higher_priority_goes_first_and_equals_go_in_order(api):
    seen, ids = [], [api.submit(number, priority=rank) for number, rank in enumerate([0, -5, 9, 0, 9])]
    with working(1, support=seen.append):
        api.wait_for(ids[1])
    assert seen == [2, 4, 0, 3, 1]
    newest = api("/v1/tasks?limit=2&status=completed")["tasks"]
    older = api(f"/v1/tasks?agent=support&before={newest[-1]['id']}")["tasks"]
    assert [task["id"] for task in newest + older] == ids[::-1]


def test_events_stream_live_and_resume_after_a_dropped_connection(api, gate):
    id = api.submit("hold é\n\ndata: x")
    with working(support=obedient(gate)):
        with api.events(id) as events:
            first = [next(events) for _ in range(3)]  # while the tool still runs
        with api.events(id, **{"Last-Event-ID": str(first[-1][0])}) as events:
            gate.let.set()
            rest = list(events)
    said = "hold é\n\ndata: x | held"
    assert [(kind, data.get("status", data.get("tool"))) for _, kind, data in first + rest if kind != "text"] == [
        *[("status", "queued"), ("status", "running")],
        *[("step", None), ("step", "hold"), ("step", None)],
        ("status", "completed"),
    ]
    assert "".join(data["text"] for _, kind, data in rest if kind == "text") == rest[-1][2]["output"] == said
    with api.events(id, "?after=0") as events:
        assert list(events) == first + rest
    assert api.server.request(f"/v1/tasks/{id}/events?after={rest[-1][0]}", scope="run").status == 204


def test_a_task_is_approved_edited_or_rejected_and_then_resumes_automatically(api, refund):
    approved, edited, rejected = ids = [api.submit("refund") for _ in range(3)]
    api.order(approved, "approve", 409)
    with working(support=obedient(refund)):
        for id in ids:
            (asked,) = api.wait_for(id)["waiting"]
            assert asked == {"id": asked["id"], "call": "2", "kind": "approval", "tool": "refund", "arguments": {}}
        assert "refund" in api.order(approved, "resume", 409)["message"]
        api.order(approved, "approve", 400, again=True)
        api.order(approved, "approve")
        assert "no longer open" in api.order(edited, "approve", 409, call=asked["id"])["message"]
        assert "cannot take" in api.order(edited, "approve", 400, arguments={"amount": "two"})["message"]
        api.order(edited, "approve", arguments={"amount": 2})
        api.order(rejected, "reject", reason="Too late.", call=asked["id"])
        outputs = [api.wait_for(id)["output"] for id in ids]
    assert outputs[0] == "refund | paid 5" and outputs[1].endswith("paid 2") and outputs[2].endswith("Too late.")
    assert sorted(refund.paid) == [2, 5]
    api.order(approved, "approve", 409)
    assert {each.actor for each in use(AuditLog).events() if each.kind == "approval.approved"} == {"approve"}


def test_a_second_decision_is_refused_and_names_who_decided_first(api, refund):
    id = api.submit("refund")
    with working(support=obedient(refund)):
        (asked,) = api.wait_for(id)["waiting"]
    api.order(id, "approve")
    assert "approve has already approved refund" in api.order(id, "reject", 409, call=asked["id"])["message"]


def test_the_commands_reach_a_hosted_task_and_only_a_worker_runs_it(api, refund):
    id, agent = api.submit("refund"), obedient(refund)
    with working(support=agent):
        api.wait_for(id)
    checkrein("approve", id[:8])
    with pytest.raises(Exception, match="only a worker runs it"):
        agent.resume(id)
    assert checkrein_json("resume", id[:8])["status"] == "queued"
    with working(support=agent):
        assert api.wait_for(id)["output"] == "refund | paid 5"


def test_a_running_task_pauses_and_stops_when_its_step_ends(api, gate):
    agent = obedient(gate)
    with working(support=agent):
        for verb, status in (("pause", "suspended"), ("stop", "stopped")):
            gate.begun.clear(), gate.let.clear()
            id, calls = api.submit("hold"), len(agent.model.requests)
            assert gate.begun.wait(100)
            assert api.order(id, verb)["status"] == "running"
            gate.let.set()
            assert api.wait_for(id)["status"] == status
            if verb == "pause":
                api.order(id, "resume")
                assert api.wait_for(id)["output"] == "hold | held"
    assert len(agent.model.requests) == calls + 1
    api.order(id, "resume", 409), api.order(id, "pause", 409)
    assert api.order(id, "stop")["reason"] == "A person stopped it."


def test_a_task_with_no_worker_pauses_and_stops_at_once(api, refund):
    paused, stopped, asking = api.submit("paused"), api.submit("stopped"), api.submit("refund")
    assert api.order(paused, "pause")["status"] == "suspended"
    assert api.order(stopped, "stop")["status"] == "stopped"
    agent = obedient(refund)
    with working(support=agent):
        api.wait_for(asking)
        assert len(agent.model.requests) == 1
        api.order(paused, "resume")
        assert api.wait_for(paused)["output"] == "paused"
    assert api.order(asking, "stop")["waiting"] == []
    assert load_trace(asking).status == "stopped"
    with api.events(stopped) as events:
        assert [data["status"] for _, _, data in events] == ["queued", "stopped"]


def test_a_conversation_runs_in_order_and_remembers_its_completed_turns(api, refund):
    turn = {"conversation": "c1", "user": "u7"}
    first, dropped = api.submit("refund", **turn), api.submit("never", **turn)
    last, apart = api.submit("thanks", priority=9, **turn), api.submit("hello", conversation="c2")
    api("/v1/tasks", {"agent": "support", "input": "mine", "conversation": "c1", "user": "u8"}, status=409)
    api.order(dropped, "stop")
    with working(support=obedient(refund)):
        assert api.wait_for(apart)["output"] == "hello"
        assert api.wait_for(first)["status"] == "suspended"
        assert first in api(f"/v1/tasks/{last}")["reason"]
        api.order(first, "approve")
        assert api.wait_for(last)["output"] == "refund | paid 5 | thanks"
        assert api.wait_for(api.submit("bye", **turn))["output"] == "refund | paid 5 | thanks | bye"
    assert len(api("/v1/tasks?conversation=c1")["tasks"]) == 4


def test_no_request_can_name_code_and_the_server_imports_none(api):
    (api.server.folder / "agents.py").write_text("open('imported', 'w')")
    for name in ("agents.py:support", "agents:support", "support "):
        assert "support, other" in api("/v1/tasks", {"agent": name, "input": ""}, status=404)["message"]
    for field in ("target", "prompt", "deps", "history"):
        body = {"agent": "support", "input": "", field: "agents.py:support"}
        assert api("/v1/tasks", body, status=400)["message"].startswith(f"{field}: not a known name")
    api.order(api.submit(), "stop")
    assert not (api.server.folder / "imported").exists()
    (api.server.folder / "agents.py").unlink()


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/v1/tasks", b"{", 400, "Invalid JSON"),
        ("/v1/tasks", b'{"agent": "support", "input": "\xff"}', 400, "Invalid JSON"),
        ("/v1/tasks", b'{"agent": "support", "input": "\\ud83d"}', 400, "Invalid JSON"),
        ("/v1/tasks", b'{"agent": "support", "input": ' + b"[" * 10_000, 400, "recursion"),
        ("/v1/tasks", {"agent": "support"}, 400, "input: Field required"),
        ("/v1/tasks", {"agent": "support", "input": "", "priority": 10**30}, 400, "priority"),
        ("/v1/tasks", b" " * ((8 << 20) + 1), 413, "8 MiB"),
        ("/v1/tasks?wait=nan", {"agent": "support", "input": ""}, 400, "wait"),
        ("/v1/tasks?status=done", None, 400, "'completed'"),
        ("/v1/tasks?limti=1", None, 400, "limti: not a known name"),
        ("/v1/tasks/abc/events", None, 404, "full id"),
        ("/v1/tasks/abc/events?after=-1", None, 400, "after"),
    ],
    ids=range(12),
)
def test_an_invalid_request_is_explained_and_creates_no_task(api, path, body, status, words):
    assert words in api(path, body, status=status)["message"]
    assert api("/v1/tasks") == {"tasks": []}


def test_head_405_and_any_content_type_work_and_no_documentation_page_is_served(api):
    def request(method, path, **options):
        headers = {"Authorization": f"Bearer {api.server.keys['run']}", "Content-Type": "text/plain"}
        return urllib3.request(method, api.server.url + path, headers=headers, retries=False, **options)

    head, put = request("HEAD", "/v1/tasks"), request("PUT", "/v1/tasks")
    assert (head.status, head.data, put.status, put.headers["Allow"]) == (200, b"", 405, "GET, HEAD, POST")
    created = request("POST", "/v1/tasks", body='{"agent": "support", "input": "hi"}')
    assert (created.status, created.headers["Location"]) == (201, f"/v1/tasks/{created.json()['id']}")
    for path in ("/docs", "/redoc", "/v1/tasks/", "/v1/tasks/a/b"):
        assert request("GET", path).json()["message"].startswith(f"There is nothing at {path}.")


def test_a_key_reaches_no_task_by_a_prefix_and_none_that_is_not_hosted(api, refund):
    own = obedient(refund).run("refund").trace_id
    for id in (own, api.submit()[:8]):
        for verb in ("approve", "stop", "pause"):
            api.order(id, verb, 404)


def test_a_stream_ends_when_its_key_is_revoked(api):
    id = api.submit()
    key, secret = use(Keys).create(None, ["run"])
    url, headers = f"{api.server.url}/v1/tasks/{id}/events", {"Authorization": f"Bearer {secret}"}
    with urllib3.request("GET", url, headers=headers, preload_content=False, timeout=100) as reply:
        use(Keys).revoke(key.id)
        api.order(id, "stop")
        assert b"stopped" not in reply.read()


def test_a_key_that_is_revoked_while_it_waits_gets_no_answer(api):
    key, secret = use(Keys).create(None, ["run"])
    sent = ("/v1/tasks?wait=100", {"agent": "support", "input": "Hi"}, {"Authorization": f"Bearer {secret}"})
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(api.server.request, *sent)
        (task,) = eventually(lambda: api("/v1/tasks")["tasks"])
        use(Keys).revoke(key.id)
        api.order(task["id"], "stop")
        assert waiting.result().status == 401


def test_metrics_hold_the_depth_and_the_waits(api):
    def scraped():
        families = text_string_to_metric_families(api.server.request("/metrics", scope="read").data.decode())
        samples = (sample for family in families for sample in family.samples)
        return {each.name[10:]: each.value for each in samples if each.labels in ({"agent": "support"}, {})}

    ids = [api.submit() for _ in range(3)]
    before = eventually(lambda: (seen := scraped())["queue_longest_wait_seconds"] > 0 and seen)
    assert [before[name] for name in ("queue_depth", "queue_capacity", "workers", "stuck_tasks_total")] == [
        3,
        1e4,
        0,
        0,
    ]
    with working(support=obedient()):
        list(map(api.wait_for, ids))
        after = scraped()
    names = ("queue_depth", "queue_longest_wait_seconds", "workers", "queue_wait_seconds_count")
    assert [after[name] for name in names] == [0, 0, 1, 3]
    assert after["queue_wait_seconds_sum"] > before["queue_longest_wait_seconds"]


@pytest.mark.slow
def test_the_server_starts_without_the_harness_or_fastapi():
    loaded = python("import sys, checkrein.server.serve; print(*sys.modules)").stdout.split()
    assert not {"checkrein.harness", "checkrein.server.tasks_api", "fastapi", "openai", "pandas"} & set(loaded)
