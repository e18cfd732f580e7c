"""Langfuse's SDK, with this server as its host."""

import base64

import pytest

from checkrein.core.backend import use
from checkrein.tracing.queries import TraceQuery
from checkrein.tracing.store import Store, load_trace
from support.senders import run_offline, senders_python
from support.spans import call, keep, task, trace_id

PROGRAM = """
import sys
from langfuse import Langfuse, propagate_attributes

langfuse = Langfuse(base_url=sys.argv[1], public_key="any", secret_key=sys.argv[2])
assert langfuse.auth_check()
with langfuse.start_as_current_observation(name="support", as_type="agent", input="Hi") as root:
    with propagate_attributes(user_id="ann", session_id="s1", metadata={"plan": "gold"}):
        usage = {"input": 800, "input_cached_tokens": 200, "output": 100}
        root.start_observation(name="answer", as_type="generation", model="gpt-4o-mini", usage_details=usage).end()
    root.update(output="Hello")
    root.score_trace(name="helpful", value=0.75, comment="Nearly")
    root.score(name="resolved", value=True, data_type="BOOLEAN")
    root.score_trace(name="tone", value="kind", data_type="CATEGORICAL")
langfuse.create_score(name="rating", value=4, session_id="s1")
langfuse.shutdown()
"""


def basic(secret):
    return {"Authorization": "Basic " + base64.b64encode(f"pk-lf-1:{secret}".encode()).decode()}


@pytest.mark.slow
def test_the_real_sdk_delivers_its_spans_and_scores(server, monkeypatch):
    done = run_offline(senders_python(), "-c", PROGRAM, server.url, server.keys["ingest"])
    assert done.stderr == ""
    server.connect(monkeypatch)
    [found] = use(Store).traces(TraceQuery()).traces
    assert (found.agent, found.user, found.conversation) == ("support", "ann", "s1")
    assert (found.input, found.output, found.cost_usd) == ("Hi", "Hello", pytest.approx(0.000195))
    assert found.metadata == {"plan": "gold"}
    assert load_trace(found.trace_id).scores == {"helpful": 0.75, "resolved": 1, "tone:kind": 1, "rating": 4}


def test_the_key_is_the_password_of_basic_authentication(server):
    def status(headers):
        return server.request("/api/public/projects", headers=headers).status

    assert status(basic(server.keys["ingest"])) == 200
    assert status(basic(server.keys["read"])) == 403
    assert {status(each) for each in (basic("sk-lf-1"), basic(""), {"Authorization": "Basic é?"})} == {401}


def test_valid_scores_are_stored_and_the_response_names_the_invalid_ones(server, monkeypatch):
    server.connect(monkeypatch)
    keep(task(1), call(1))
    score = {"id": "a", "traceId": trace_id(1), "name": "one", "value": 1}
    assert server.request("/api/public/scores", score).json() == {"id": "a"}
    assert server.request("/api/public/scores", score | {"value": None}).status == 400

    bad = [score | {"dataType": "TEXT", "value": "Hm"}, {"name": "lost", "value": 1}, score | {"name": ""}, 7]
    answer = server.request("/api/public/scores", [score | {"id": "b", "name": "two"}, *bad])
    assert (answer.status, answer.json()["accepted"], answer.json()["rejected"]) == (207, 1, 4)

    events = [
        {"id": "1", "type": "score-create", "body": score | {"id": "c", "name": "three"}},
        {"id": "2", "type": "generation-create", "body": {}},
    ]
    answer = server.request("/api/public/ingestion", {"batch": events})
    assert (answer.status, answer.json()["successes"]) == (207, [{"id": "1", "status": 201}])
    assert [(error["id"], "as OTLP" in error["message"]) for error in answer.json()["errors"]] == [("2", True)]
    assert load_trace(trace_id(1)).scores == {"one": 1, "two": 1, "three": 1}
