"""What clients of the read API may rely on: the parameters and responses in `contract.txt`, and the errors."""

import difflib
import json
import os
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
import urllib3

from checkrein.core.backend import use
from checkrein.core.workspace import current_workspace
from checkrein.rollouts import RolloutPlan, Rollouts
from support.planted import failed
from support.runs import make_run, store
from support.spans import call, keep, task, trace_id
from support.traffic import register

CONTRACT = Path(__file__).with_name("contract.txt")
RENEW = "RENEW_SNAPSHOT=1 .venv/bin/pytest tests/server/read_api"
LISTS = ("traces", "scores", "cost", "runs", "rollouts", "problems")


def type_of(schema, models):
    """Describe a JSON schema in one line. Add the names of the models that it refers to to `models`."""
    if "$ref" in schema:
        models.append(schema["$ref"].rpartition("/")[2])
        return models[-1]
    if "anyOf" in schema:
        return " | ".join(type_of(each, models) for each in schema["anyOf"])
    if "enum" in schema:
        return " | ".join(map(json.dumps, schema["enum"]))
    if (inner := schema.get("items", schema.get("additionalProperties", True))) not in (True, {}):
        return f"{schema['type']} of ({type_of(inner, models)})"
    limits = [f"{key} {schema[key]:g}" for key in ("minimum", "maximum") if key in schema]
    return ", ".join([schema.get("format", schema.get("type", "any")), *limits])


def contract(document):
    models = []
    for path, methods in document["paths"].items():
        if (route := methods.get("get")) and route["security"] == [{"key": ["read"]}]:
            answer = route["responses"]["200"]["content"]["application/json"]["schema"]
            yield f"GET {path} ({route['operationId']}) -> {type_of(answer, models)}"
            for each in sorted(route["parameters"], key=lambda each: each["name"]):
                default = "" if each["required"] else f" = {json.dumps(each['schema'].get('default'))}"
                yield f"  {each['name']}: {type_of(each['schema'], models)}{default}"
    described = {}
    while models:
        schema = document["components"]["schemas"][name := models.pop()]
        assert set(schema["required"]) == set(schema["properties"])
        described[name] = [f"  {field}: {type_of(each, models)}" for field, each in schema["properties"].items()]
    for name in sorted(described):
        yield from (name, *sorted(described[name]))


def test_the_parameters_and_responses_are_as_pinned(document):
    lines = [f"# Lines may be added here, and never removed. To renew this file: {RENEW}", *contract(document)]
    if os.environ.get("RENEW_SNAPSHOT"):
        CONTRACT.write_text("\n".join(lines) + "\n")
    changes = "\n".join(difflib.unified_diff(CONTRACT.read_text().splitlines(), lines, n=0, lineterm=""))
    assert not changes, f"The read API changed. If that is meant, run: {RENEW}\n{changes}"


def test_an_empty_workspace_has_empty_lists_and_an_unknown_cost(get):
    for path in LISTS:
        page = get(path)
        assert (page["groups" if path == "cost" else path], page["next_cursor"]) == ([], None)
    total = get("cost")["total"]
    assert (total["cost_usd"], total["input_tokens"], total["llm_calls"]) == (None, None, 0)


def test_a_bad_parameter_is_named_in_the_servers_error_form(get):
    keep(task(1), task(2))
    store(make_run("old", [1, 0]))
    cursor = get("traces", limit=1)["next_cursor"]
    pair = {"baseline": "old", "candidate": "old"}
    cases = [
        *((path, {"agent": "support"}, 400, "agent: not a known name") for path in (*LISTS, "runs/old", "rollouts/a")),
        ("traces", {"limit": 0}, 400, "limit: "),
        ("scores", {"limit": 1001}, 400, "limit: "),
        ("traces", {"since": "soon"}, 400, "'soon' is not a time"),
        ("scores", {"since": "2026-09-02", "until": "2026-09-01"}, 400, "since (2026-09-02) is not before"),
        ("cost", {"time_zone": "Mars"}, 400, "'Mars' is not a time zone"),
        ("traces", {"status": "broken"}, 400, "'broken' is not a status"),
        ("traces", {"status": ["failed", "stopped"]}, 400, "status: it is given 2 times"),
        ("traces", {"run": ""}, 400, "run: it is empty"),
        ("traces", {"where": "agent"}, 400, "has no value"),
        ("traces", {"where": "colour=red"}, 400, "'colour' is not a key"),
        ("cost", {"by": "colour"}, 400, "'colour' is not a key"),
        ("cost", {"min_cost_usd": "nan"}, 400, "min_cost_usd: "),
        ("traces", {"scores": "ok<much"}, 400, "is not a bound on a score"),
        ("scores", {"trace_id": "12"}, 400, "trace_id: "),
        ("problems", {"bad_score": "ok"}, 400, "bad_score needs a condition"),
        ("comparisons", {"baseline": "old"}, 400, "candidate: "),
        ("comparisons", pair | {"margin": 5}, 400, "The margin 5 must be"),
        ("traces/xyz", {}, 400, "is not a trace id"),
        *(("traces", {"cursor": bad}, 400, "cursor: it is damaged") for bad in ("a", "é", cursor[:-2], cursor[1:])),
        ("traces", {"cursor": cursor, "status": "failed"}, 400, "belongs to another request"),
        ("runs", {"cursor": cursor}, 400, "belongs to another request"),
        (f"traces/{trace_id(3)}", {}, 404, trace_id(3)),
        *((path, {"run": "odl"}, 404, "Did you mean 'old'?") for path in ("traces", "cost", "problems")),
        ("traces", {"problem": "abc"}, 404, "No problem has the id abc"),
        ("rollouts/support", {}, 404, "There is no rollout of support"),
    ]
    for path, parameters, status, said in cases:
        error = get(path, status, **parameters)
        assert said in error["message"] and error["code"] == {400: 3, 404: 5}[status], (path, error)


def test_a_runs_name_is_never_read_as_a_file(get, project):
    make_run("old", [1, 0]).save(path := project / "old.json")
    get("runs/old.json", 404)
    get("comparisons", 404, baseline=str(path), candidate=str(path))


def test_no_request_changes_what_is_stored_or_starts_a_process(get, monkeypatch):
    def stored():
        with closing(sqlite3.connect(current_workspace().catalog.path)) as db:
            marked = "FROM problems WHERE state <> 'open' OR coalesce(known_ns, decided_ns, seen_ns) IS NOT NULL"
            assert not db.execute(f"SELECT * {marked}").fetchall()  # only their ids are kept, for `problem=ID`
            return [line for line in db.iterdump() if not line.startswith('INSERT INTO "problems"')]

    keep(task(1, **failed("ValueError: no")), call(1))
    store(make_run("old", [1, 0]))
    register()
    use(Rollouts).start("support@1.1.0", RolloutPlan())
    use(Rollouts).watch("clerk", "v1", "v2", RolloutPlan(mode="watch", shares=[]))
    monkeypatch.setenv("CHECKREIN_ROLLOUTS__AUTO_CONTROL", "true")
    before, started, start = stored(), [], subprocess.Popen.__init__
    monkeypatch.setattr(subprocess.Popen, "__init__", lambda *a, **k: started.append(a) or start(*a, **k))
    for path in (*LISTS, f"traces/{trace_id(1)}", "runs/old", "rollouts/support", "rollouts/clerk"):
        get(path)
    get("comparisons", baseline="old", candidate="old")
    assert stored() == before and not started


@pytest.mark.parametrize("path", ["/v1/traces", "/v1/scores"])
def test_a_real_server_takes_data_and_gives_it_back_at_one_path(server, path):
    span = {"traceId": trace_id(1), "spanId": "1" * 16, "name": "work", "startTimeUnixNano": "1789473600123456789"}
    span |= {"endTimeUnixNano": "1789473601000000000"}
    span["attributes"] = [{"key": "gen_ai.operation.name", "value": {"stringValue": "invoke_agent"}}]
    traces = {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}
    body = traces if path == "/v1/traces" else {"trace_id": trace_id(1), "name": "ok", "value": 1}
    assert server.request(path, body, scope="ingest").status == 200
    [item] = server.request(path, scope="read").json()[path.removeprefix("/v1/")]
    assert item["trace_id"] == trace_id(1)
    key = {"Authorization": f"Bearer {server.keys['read']}"}
    head, put = (urllib3.request(method, server.url + path, headers=key, retries=False) for method in ("HEAD", "PUT"))
    assert (head.status, head.data, put.status, put.headers["Allow"]) == (200, b"", 405, "GET, HEAD, POST")
