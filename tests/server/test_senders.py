"""Real senders, and many processes at once."""

import subprocess
import sys

import pytest
from opentelemetry.exporter.otlp.proto.grpc import log_exporter as grpc_logs
from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc_traces
from opentelemetry.exporter.otlp.proto.http import log_exporter as http_logs
from opentelemetry.exporter.otlp.proto.http import trace_exporter as http_traces
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from checkrein.core.backend import use
from checkrein.dashboard import run_dashboard
from checkrein.tracing import names
from checkrein.tracing.store import Store
from support.browser import browser
from support.commands import checkrein_json
from support.otlp import send
from support.spans import call, select, task, total, trace_id

AGENT = """
import itertools, select, sys
from checkrein import tracing
from checkrein.harness import Agent, ScriptedModel, tool

@tool(effect="read")
def look() -> str:
    "Look."
    return "seen"

for done in itertools.count(1):
    model = ScriptedModel([ScriptedModel.call("look"), "Done."])
    assert Agent("support", instructions="Help.", model=model, tools=[look]).run("Hi", user=sys.argv[1]).output
    if select.select([sys.stdin], [], [], 0.05)[0]:  # closed
        break
assert tracing.flush()
print(done)
"""


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize(("traces", "logs"), [(http_traces, http_logs), (grpc_traces, grpc_logs)], ids=["http", "grpc"])
def test_the_opentelemetry_sdk_needs_only_its_usual_variables(server, monkeypatch, traces, logs, compression):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.url if traces is http_traces else server.grpc_url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", f"authorization=Bearer%20{server.keys['ingest']}")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "60")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    if compression == "gzip":
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", compression)
    tracers, loggers = TracerProvider(shutdown_on_exit=False), LoggerProvider(shutdown_on_exit=False)
    tracers.add_span_processor(BatchSpanProcessor(traces.OTLPSpanExporter()))
    loggers.add_log_record_processor(BatchLogRecordProcessor(logs.OTLPLogExporter()))
    usage = {names.OPERATION: "chat", names.REQUEST_MODEL: "gpt-4o-mini", names.INPUT_TOKENS: 31}
    with tracers.get_tracer("shop").start_as_current_span("chat", attributes=usage):
        result = {"gen_ai.evaluation.name": "relevance", "gen_ai.evaluation.score.value": 0.5}
        loggers.get_logger("shop").emit(event_name="gen_ai.evaluation.result", attributes=result)
    loggers.shutdown()
    tracers.shutdown()
    server.connect(monkeypatch, "read")
    assert select("SELECT input_tokens, value FROM traces JOIN scores USING (trace_id)") == [
        {"input_tokens": 31, "value": 0.5}
    ]


@pytest.mark.slow
def test_a_trace_of_50_000_spans_comes_in_one_request(server, monkeypatch):
    send(server, task(1), *(call(1, number, tokens=(3, 1)) for number in range(2, 50_001)))
    server.connect(monkeypatch)
    assert total().input_tokens == 3 * 49_999
    use(Store).compact()
    assert len(use(Store).trace(trace_id(1)).spans) == 50_000


@pytest.mark.slow
def test_four_agents_the_dashboard_and_the_commands_share_one_workspace():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | {"text": True}
    with run_dashboard(0) as dashboard, browser() as tab:
        agents = {user: subprocess.Popen([sys.executable, "-c", AGENT, user], **pipes) for user in "abcd"}
        try:
            seen = []
            for page in ("overview", "traces", "cost"):
                seen.append(checkrein_json("cost")["total"]["traces"])
                tab.open(dashboard.url(page=page))
                assert not tab.page.locator(".cr .problem").all_inner_texts()
                checkrein_json("compact")
        finally:
            outputs = {user: agent.communicate(timeout=600) for user, agent in agents.items()}
    assert [(agent.returncode, outputs[user][1]) for user, agent in agents.items()] == [(0, "")] * 4
    assert seen == sorted(seen) and seen[-1] > seen[0]
    stored = select("SELECT user, count(*) AS tasks, sum(spans)::INT AS spans FROM traces GROUP BY user ORDER BY user")
    assert stored == [{"user": user, "tasks": int(done), "spans": 4 * int(done)} for user, (done, _) in outputs.items()]
