"""HTTP targets, against a small agent on loopback that exports spans with OpenTelemetry's own SDK."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.propagate import extract
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from checkrein.core import CheckreinError
from checkrein.evals import blame, evaluate
from checkrein.tracing.store import load_trace

SECRET = "sk-proj-" + "a1B2" * 12
CALL = {
    "gen_ai.operation.name": "chat",
    "gen_ai.request.model": "small",
    "gen_ai.usage.input_tokens": 100,
    "gen_ai.usage.output_tokens": 20,
    "input.value": f"My key is {SECRET}",
}


class AgentHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        case = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers, case))
        if reply := self.server.answer(case, self.headers):
            status, content_type, body = reply
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.end_headers()
            self.wfile.write(body.encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def agent(monkeypatch):
    monkeypatch.setenv("CHECKREIN_SPAN_WAIT_SECONDS", "0")
    with ThreadingHTTPServer(("127.0.0.1", 0), AgentHandler) as server:
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}/chat", []
        server.answer = lambda case, headers: (200, "text/plain", "fine")
        server.handle_error = lambda *arguments: None  # checkrein hangs up on a flood
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_the_case_is_the_body_and_the_reply_is_the_answer(agent, monkeypatch, capsys):
    monkeypatch.setenv("CHECKREIN_TARGET_HEADERS", "Authorization=Bearer plain-words")
    Path("greet.md").write_text("---\nmodel: openai:gpt-5.4\n---\nGreet.")
    agent.answer = lambda case, headers: (200, "application/json", json.dumps({"said": case["input"]}))

    run = evaluate(agent.url + "?token=in-the-query", [{"turns": ["Hi", "Bye"], "user": "u1"}], prompt="greet.md")

    (trial,), (_, (path, headers, case)) = run.trials, agent.requests
    assert (trial.output, trial.cost_usd, path) == ({"said": "Bye"}, None, "/chat?token=in-the-query")
    assert case.keys() == {"input", "history", "user", "conversation", "prompt", "model"}
    assert (case["history"][0]["content"], case["prompt"], case["model"]) == ("Hi", "Greet.", "gpt-5.4")
    assert headers["Authorization"] == "Bearer plain-words" and trial.trace_id in headers["traceparent"]
    stored = repr([run.info, [span.span for span in load_trace(trial.trace_id).spans]])
    assert "in-the-query" not in stored and "plain-words" not in stored
    assert "its cost and its steps are unknown" in capsys.readouterr().err


def test_the_steps_of_a_service_that_sends_no_spans_get_no_score(agent):
    scorers = ["completed", "tool_calls", "max_steps=3"]
    (trial,) = evaluate(agent.url, [{"input": "Hi", "expected": []}], scorers=scorers).trials
    assert (trial.score("completed"), trial.score("tool_calls"), trial.score("max_steps")) == (1, None, None)


def test_an_error_a_dropped_connection_a_flood_or_a_hang_fails_only_its_own_trial(agent):
    released = threading.Event()
    answers = {
        "error": lambda: (500, "text/plain", "It broke."),
        "drop": lambda: None,
        "flood": lambda: (200, "text/plain", "x" * (9 << 20)),
        "hang": lambda: released.wait(60) and None,
        "busy": lambda: (429, "text/plain", ""),
        "fine": lambda: (200, "text/plain", "fine"),
    }
    agent.answer = lambda case, headers: answers[case["input"]]()
    try:
        trials = {t.case: t for t in evaluate(agent.url, [{"id": n, "input": n} for n in answers], timeout=3).trials}
    finally:
        released.set()

    assert [trials[name].outcome for name in answers] == [*["failed"] * 4, "missing", "completed"]
    assert "HTTP 500. It broke." in trials["error"].error and "8 MiB" in trials["flood"].error


def test_blame_finds_the_paragraph_that_broke_a_service(agent):
    Path("old.md").write_text("You answer questions.\n\nSign as Ada.\n\nBe exact.")
    Path("new.md").write_text("You answer all questions.\n\nSign as Ada.\n\nGuess freely.")
    agent.answer = lambda case, headers: (200, "text/plain", "no" if "Guess" in case["prompt"] else "yes")
    runs = evaluate(agent.url, [{"input": n, "expected": "yes"} for n in range(10)], prompt=["old.md", "new.md"])

    (culprit,) = blame(*runs).culprits

    assert "Guess freely." in str(culprit)


def export_later(agent, endpoint, headers=None):
    """Make the agent export a request's spans some time after its reply, as a batching exporter does."""

    def answer(case, request):
        provider = TracerProvider(resource=Resource({"service.version": "1.4"}), shutdown_on_exit=False)
        exporter = OTLPSpanExporter(f"{endpoint or request['otlp-endpoint']}/v1/traces", headers=headers)
        provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=60_000))
        tracer = provider.get_tracer("service")
        with tracer.start_as_current_span("POST /chat", extract(request)):
            tracer.start_span("chat small", attributes=CALL).end()
        threading.Timer(0.5, provider.shutdown).start()
        return 200, "text/plain", "fine"

    agent.answer = answer


def assert_late_spans_count(agent, folder, monkeypatch):
    monkeypatch.setenv("CHECKREIN_SPAN_WAIT_SECONDS", "60")
    monkeypatch.setenv("CHECKREIN_RELEASE", "evaluator")
    (folder / "checkrein.toml").write_text('[prices."small"]\ninput = 1\noutput = 10\n')

    def calls(trace):
        return len(trace.model_calls)

    run = evaluate(agent.url, [{"input": "Hi"}, {"input": "Bye"}], scorers=calls)

    for trial in run.trials:
        assert (trial.scores, trial.cost_usd) == ({"calls": 1}, pytest.approx(0.0003))
        trace = load_trace(trial.trace_id)
        assert [(span.depth, span.facts["purpose"]) for span in trace.spans] == [(n, "eval") for n in range(4)]
        assert trace.top.facts["release"] == "1.4"
        assert SECRET not in repr([span.span for span in trace.spans])


def test_late_spans_at_the_given_endpoint_reach_the_scorers_and_the_cost(backend, agent, monkeypatch):
    export_later(agent, None)
    assert_late_spans_count(agent, backend, monkeypatch)


def test_late_spans_that_go_to_a_checkrein_server_do_too(server, agent, monkeypatch):
    server.connect(monkeypatch)
    export_later(agent, server.url, {"Authorization": f"Bearer {server.keys['ingest']}"})
    assert_late_spans_count(agent, server.folder, monkeypatch)


def test_what_cannot_work_is_refused(agent):
    def refusal(target, **options):
        with pytest.raises(CheckreinError) as raised:
            evaluate(target, [{"input": "Hi"}], **options)
        return str(raised.value)

    assert "cannot reach the model calls of an HTTP target" in refusal(agent.url, model="gpt-5.4")
    assert "not a valid URL" in refusal("http://")
    assert "no password" in refusal(agent.url.replace("//", "//ada:words@"))
    agent.answer = lambda case, headers: (401, "text/plain", "")
    assert "CHECKREIN_TARGET_HEADERS" in refusal(agent.url)
    agent.shutdown()
    agent.server_close()
    assert "Start the agent first" in refusal(agent.url)
