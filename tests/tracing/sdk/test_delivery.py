"""A refused span does not cause other spans to be dropped, and queued spans use bounded memory."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from checkrein import tracing
from checkrein.tracing import names
from checkrein.tracing.sdk import outbox
from support.collector import collector, spans_in
from support.commands import python
from support.server import Server, eventually
from support.spans import select

MIB = 1 << 20


def run_tasks(*inputs):
    for number, text in enumerate(inputs):
        with tracing.task("support", input=text, user=f"u{number}") as task:
            task.span.set_attribute(names.INPUT_TOKENS, 7)


def received_inputs(spans):
    """The length of each span's input by its user, with one entry for each copy."""
    found = [{pair.key: pair.value.string_value for pair in span.attributes} for span in spans]
    return sorted((each[names.USER], len(each.get(names.INPUT, ""))) for each in found)


def test_a_collector_with_a_size_limit_gets_each_span_once_and_the_largest_without_content(monkeypatch, caplog):
    with collector(monkeypatch, lambda body: 413 if len(body) > MIB else 200) as received:
        run_tasks(*["x" * 300_000] * 4, "x" * 2 * MIB, *["x" * 300_000] * 4)
        assert not tracing.flush()
    assert received_inputs(received) == [(f"u{n}", 0 if n == 4 else 300_000) for n in range(9)]
    assert "dropped the content of 1 spans for the OTLP endpoint" in caplog.text
    assert select("SELECT max(length(input)) AS longest FROM traces") == [{"longest": 2 * MIB}]


def test_a_span_that_a_collector_rejects_is_the_only_one_dropped(monkeypatch):
    with collector(monkeypatch, lambda body: 400 if b"poison" in body else 200) as received:
        run_tasks("a", "a", "poison", "a", "a")
        assert not tracing.flush()
    assert received_inputs(received) == [(f"u{n}", 1) for n in (0, 1, 3, 4)]


def test_a_busy_collector_is_retried(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.7")  # too short for a retry of the exporter's own
    statuses = [200, 503, 429]
    with collector(monkeypatch, lambda body: statuses.pop() if statuses else 200) as received:
        run_tasks("a")
        assert tracing.flush()
    assert (received_inputs(received)[0], statuses) == (("u0", 1), [])


@pytest.mark.slow
def test_a_grpc_collector_with_its_default_limit_gets_every_span(monkeypatch):
    received = []

    class Collector(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, context):
            received.extend(spans_in(request))
            return trace_service_pb2.ExportTraceServiceResponse()

    server = grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Collector(), server)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "3")
    monkeypatch.delenv("HTTPS_PROXY")
    server.start()
    try:
        run_tasks(*["x" * MIB] * 5, "x" * 5 * MIB, "x" * MIB)
        assert not tracing.flush()
    finally:
        server.stop(0)
    assert received_inputs(received) == [(f"u{n}", 0 if n == 5 else MIB) for n in range(7)]


def test_a_span_too_large_for_the_server_keeps_its_usage_and_drops_no_other(server, monkeypatch):
    server.connect(monkeypatch)
    run_tasks(*["small"] * 5, "x" * 75 * MIB, *["small"] * 5)
    assert not tracing.flush()
    found = select("SELECT input, count(*) AS n, sum(input_tokens) AS tokens FROM spans GROUP BY 1 ORDER BY 1")
    assert [tuple(row.values()) for row in found] == [("small", 10, 70), (None, 1, 7)]


def test_a_full_buffer_keeps_usage_and_drops_content_while_the_server_is_down(project, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_WAITING_BYTES", MIB)
    with Server(project / "server") as server:
        server.stop()
        server.connect(monkeypatch)
        run_tasks(*["x" * 300_000] * 20)
        server.start()
        eventually(tracing.flush)
        found = select("SELECT count(*) AS spans, count(input) AS whole, sum(input_tokens) AS tokens FROM spans")
    assert found == [{"spans": 20, "whole": 4, "tokens": 140}]


@pytest.mark.both_engines
def test_a_process_that_exits_before_its_first_send_loses_nothing():
    done = python("from checkrein import tracing; tracing.score('resolved', 1, trace_id='a' * 32)")
    assert (done.stderr, len(select("FROM scores"))) == ("", 1)
