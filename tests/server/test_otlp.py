"""The OTLP receiver, checked against the specification."""

import gzip
import http.client
import json
import resource
import signal
import zlib
from contextlib import ExitStack, closing

import grpc
import pytest
from google.protobuf.wrappers_pb2 import BytesValue
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from checkrein.core.errors import TooLargeError
from checkrein.server import WorkspaceDestination, receive
from checkrein.tracing.store import Store
from support.commands import checkrein
from support.otlp import PROTOBUF, as_json, as_message, send, send_by_grpc
from support.server import Server, eventually
from support.spans import NOON, call, span, task, trace_id

MIB = 1 << 20
PACKERS = {"identity": bytes, "gzip": gzip.compress, "deflate": zlib.compress}


def stored(server, query="SELECT count(*) FROM spans"):
    return [tuple(row.values()) for row in Store(server.workspace).sql(query).to_pylist()]


@pytest.fixture(scope="module")
def _small(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("small"), "--max-body-mib=1") as server:
        yield server


@pytest.fixture
def small(_small):
    _small.empty()
    return _small


def begin_upload(server, body, sent):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
    connection.request(
        "POST", "/v1/traces", body[:sent], {"Content-Type": "application/json", "Content-Length": len(body)}
    )
    return closing(connection)


def waiting_bytes(server):
    lines = server.request("/metrics").data.decode().splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith("checkrein_waiting_bytes"))


@pytest.mark.parametrize("compression", PACKERS)
def test_each_encoding_is_answered_in_that_encoding_and_a_duplicate_changes_nothing(server, compression):
    spans, packed = (task(1), call(1)), {"Content-Encoding": compression}
    reply = server.request(
        "/v1/traces", PACKERS[compression](as_message(*spans).SerializeToString()), packed | PROTOBUF
    )
    assert (reply.status, reply.headers["Content-Type"], reply.data) == (200, "application/x-protobuf", b"")
    chunked = iter([PACKERS[compression](as_json(*spans))])
    reply = server.request("/v1/traces", chunked, packed | {"Content-Type": "application/json; charset=utf-8"})
    assert (reply.status, reply.headers["Content-Type"], reply.data) == (200, "application/json", b"{}")
    assert stored(server, "SELECT count(*), sum(input_tokens)::BIGINT FROM spans") == [(2, 1000)]


@pytest.mark.parametrize("path", ["/v1/traces", "/v1/logs", "/v1/metrics"])
def test_an_empty_request_succeeds(server, path):
    assert server.request(path, b"", PROTOBUF).status == server.request(path, {}).status == 200


def test_one_bad_span_is_a_partial_success(server):
    spans = task(1), span(0, 5, name="no id")
    partial = server.request("/v1/traces", as_json(*spans)).json()["partialSuccess"]
    assert partial["rejectedSpans"] == "1"
    assert "'no id' was not kept" in partial["errorMessage"]
    reply = server.request("/v1/traces", as_message(*spans).SerializeToString(), PROTOBUF)
    assert ExportTraceServiceResponse.FromString(reply.data).partial_success.rejected_spans == 1
    assert send_by_grpc(server, as_message(*spans)).partial_success.rejected_spans == 1
    assert stored(server) == [(1,)]
    assert server.log()[-1]["rejected"] == 1


def test_an_evaluation_sent_as_a_log_event_is_a_score(server):
    values = {"name": {"stringValue": "relevance"}, "score.value": {"doubleValue": 0.5}}
    attributes = [{"key": f"gen_ai.evaluation.{key}", "value": value} for key, value in values.items()]
    record = {"eventName": "gen_ai.evaluation.result", "traceId": trace_id(1), "timeUnixNano": str(NOON)}
    records = [record | {"attributes": attributes}, {"body": {"stringValue": "started"}}]
    reply = server.request("/v1/logs", {"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]})
    assert reply.json()["partialSuccess"]["rejectedLogRecords"] == "1"
    assert stored(server, "SELECT trace_id, name, value FROM scores") == [(trace_id(1), "relevance", 0.5)]


@pytest.mark.parametrize(
    ("path", "body", "headers", "status", "words"),
    [
        ("/v1/traces", b"\xff\xff", {}, 400, "not an OTLP"),
        ("/v1/traces", gzip.compress(b"{}")[:-4], {"Content-Encoding": "gzip"}, 400, "not whole gzip"),
        ("/v1/traces", zlib.compress(b"{}")[:-4], {"Content-Encoding": "deflate"}, 400, "not whole deflate"),
        ("/v1/traces", b"{}", {"Content-Encoding": "br"}, 415, "'br' is not read"),
        ("/v1/logs", None, {}, 405, "takes POST"),
        ("/v1/traces/v1/traces", b"{}", {}, 404, "Spans go to /v1/traces"),
    ],
)
def test_a_refusal_is_a_status_in_the_encoding_of_the_request(server, path, body, headers, status, words):
    by_json, by_protobuf = (server.request(path, body, headers | more) for more in ({}, PROTOBUF))
    assert (by_json.status, by_protobuf.status) == (status, status)
    assert words in by_json.json()["message"]
    assert words in Status.FromString(by_protobuf.data).message


def test_an_unknown_content_type_is_refused(server):
    assert server.request("/v1/traces", b"{}", {"Content-Type": "text/plain"}).status == 415


def test_a_10_mb_prompt_is_kept_whole_by_both_transports(server):
    send(server, call(1, more={"input.value": "x" * 10 * MIB}))
    send_by_grpc(server, as_message(call(2, more={"input.value": "y" * 10 * MIB})), compression=grpc.Compression.Gzip)
    assert stored(server, "SELECT length(input) FROM spans") == [(10 * MIB,)] * 2


def test_a_body_past_the_limit_is_refused_however_it_comes(small):
    long = call(1, more={"input.value": "x" * MIB})
    with begin_upload(small, as_json(long), sent=1) as declared:
        assert declared.getresponse().status == 413
    assert small.request("/v1/traces", iter([as_json(long)])).status == 413
    for name in ("gzip", "deflate"):
        reply = small.request("/v1/traces", PACKERS[name](as_json(long)), {"Content-Encoding": name})
        assert (reply.status, "limit of 1 MiB" in reply.json()["message"]) == (413, True)
    for compression in (grpc.Compression.NoCompression, grpc.Compression.Gzip):
        with pytest.raises(grpc.RpcError) as raised:
            send_by_grpc(small, as_message(long), compression=compression)
        assert raised.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert stored(small) == [(0,)]


def test_an_overloaded_server_asks_for_a_retry_and_still_answers_agents(small):
    large = call(1, more={"input.value": "x" * 900_000})
    body = as_json(large)
    with ExitStack() as uploads:
        for _ in range(2):
            uploads.enter_context(begin_upload(small, body, sent=900_000))
        eventually(lambda: waiting_bytes(small) == 1_800_000)
        reply = small.request("/v1/traces", body)
        assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
        with pytest.raises(grpc.RpcError) as raised:
            send_by_grpc(small, as_message(large))
        assert raised.value.code() == grpc.StatusCode.UNAVAILABLE
        (detail,) = Status.FromString(dict(raised.value.trailing_metadata())["grpc-status-details-bin"]).details
        assert RetryInfo.FromString(detail.value).retry_delay.seconds == 1
        assert small.request("/api/Store/prices", {}).status == 200
    eventually(lambda: waiting_bytes(small) == 0)
    send(small, large)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
@pytest.mark.parametrize("count", [1, 600])
def test_a_full_disk_is_a_503_and_the_retry_is_kept(small, count):
    spans = [call(1, number + 2) for number in range(count)]
    before = resource.prlimit(small.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(small.process.pid, resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        reply = small.request("/v1/traces", as_json(*spans))
        assert small.request("/metrics").status == 200
    finally:
        resource.prlimit(small.process.pid, resource.RLIMIT_FSIZE, before)
    assert (reply.status, reply.headers["Retry-After"], stored(small)) == (503, "1", [(0,)])
    send(small, *spans)
    assert stored(small) == [(count,)]


def test_sigterm_lets_a_request_finish(project):
    body = as_json(task(1))
    with Server(project / "host") as server, begin_upload(server, body, sent=10) as upload:
        eventually(lambda: waiting_bytes(server) == 10)
        server.process.send_signal(signal.SIGTERM)
        eventually(lambda: server.log()[-1]["message"].startswith("Draining"))
        upload.send(body[10:])
        assert upload.getresponse().status == 200
        assert server.process.wait(60) == 0
    assert stored(server) == [(1,)]
    assert {line["level"] for line in server.log()} == {"info"}


@pytest.mark.parametrize("flag", ["--port", "--grpc-port"])
def test_a_port_in_use_names_its_flag(server, flag):
    ports = {"--port": 0, "--grpc-port": 0} | {flag: server.grpc_port}
    done = checkrein("serve", "--no-dashboard", *(f"{name}={port}" for name, port in ports.items()), status=2)
    assert done.stderr.endswith(f"choose another with {flag}.\n")


def test_feedback_may_come_before_its_trace_and_again_under_its_id(server):
    thumb = {"trace_id": trace_id(1), "name": "thumbs_up", "value": True, "id": "u7-1", "source": "person"}
    assert server.request("/v1/scores", thumb, scope="ingest").json() == {"ids": ["u7-1"]}
    several = [thumb | {"value": False, "comment": "wrong order"}, {"conversation": "c1", "name": "stars", "value": 4}]
    assert len(server.request("/v1/scores", several).json()["ids"]) == 2
    send(server, task(1))
    assert stored(server, "SELECT s.name, value, comment FROM scores s JOIN traces USING (trace_id)") == [
        ("thumbs_up", 0, "wrong order")
    ]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"value": "5"}, "1.value"),
        ({"value": float("nan")}, "finite number"),
        ({"traceId": "a"}, "traceId: not a known name"),
        ({"trace_id": "abc"}, "not 32 hex digits"),
        ({"trace_id": None}, "trace_id or conversation"),
    ],
)
def test_one_invalid_score_rejects_the_whole_list_and_says_why(server, change, words):
    good = {"trace_id": trace_id(1), "name": "stars", "value": 5}
    reply = server.request("/v1/scores", json.dumps([good, good | change]))
    assert (reply.status, words in reply.json()["message"]) == (400, True), reply.data
    assert stored(server, "FROM scores") == []


def field(number, content):
    """A protobuf field that holds bytes or a message."""
    return bytes([number << 3 | 2]) + BytesValue(value=content).SerializeToString()[1:]


def test_a_small_body_of_very_many_parts_is_refused(server):
    def spans(listed):
        return b'{"resourceSpans": [{"scopeSpans": [{"spans": [%b]}]}]}' % listed

    ids = field(1, b"t" * 16) + field(2, b"s" * 8)
    long_resource = field(1, field(1, field(1, b"key") + field(2, field(1, b"x" * MIB))))
    for path, body, headers, limit in [
        ("/v1/traces", spans(b"{}," * 4_000_000 + b"{}"), {}, "4,000,000"),
        ("/v1/scores", b"[%b[]]" % (b"[]," * 4_000_000), {}, "4,000,000"),
        ("/v1/traces", field(1, field(2, field(2, ids + b"\x5a\0" * 125_000) * 2)), PROTOBUF, "250,000"),
        ("/v1/traces", field(1, long_resource + field(2, field(2, ids) * 300)), PROTOBUF, "256 MiB"),
    ]:
        reply = server.request(path, body, headers)
        assert (reply.status, limit.encode() in reply.data) == (413, True)
    assert stored(server) == [(0,)]


def test_brackets_in_strings_do_not_count_toward_the_limit(server):
    send(server, call(1, more={"input.value": '"{' * 4_100_000}))
    assert stored(server) == [(1,)]


def test_protobuf_messages_are_counted_before_they_are_parsed(monkeypatch):
    monkeypatch.setattr("checkrein.server.limits.MAX_PARTS", 100)
    name = field(5, b"\x5a\0" * 500)  # text that reads like events

    def with_events(count):
        return field(1, field(2, field(2, name + b"\x5a\0" * count)))

    assert (
        receive(WorkspaceDestination(), "traces", with_events(97), "protobuf").partial_success.rejected_spans == 1
    )  # it has no ids
    with pytest.raises(TooLargeError):
        receive(WorkspaceDestination(), "traces", with_events(98), "protobuf")
