import json
from pathlib import Path

import pytest
from google.protobuf import json_format
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData
from opentelemetry.sdk.trace import TracerProvider

from checkrein.core.errors import CheckreinError
from checkrein.tracing.ingest import encode_traces, read_trace_file
from checkrein.tracing.sdk import from_sdk
from support.otlp import as_protobuf
from support.spans import NOON, call, task, trace_id

pytestmark = pytest.mark.both_engines

SPANS = [task(1, {"snake_case": {"inner_key": "é"}}), call(1)]
DOCUMENT = encode_traces(SPANS)
PARTS = [encode_traces([span]) for span in SPANS]
MESSAGE = TracesData.FromString(as_protobuf(DOCUMENT))
LINES = [json.dumps(part) for part in PARTS]
DUMP = {"trace_id": trace_id(1), "span_id": "00000000000000ab", "name": "work", "start_time": NOON, "end_time": NOON}

FORMS = {
    "one document": json.dumps(DOCUMENT, indent=2),
    "lines as Windows saves them": "\ufeff" + "\r\n\r\n".join(LINES) + "\r\n",
    "a blank line first": "\n" + json.dumps(DOCUMENT),
    "a list": json.dumps(PARTS),
    "under a key": json.dumps({"result": {"traces": PARTS}, "total": 2}),
    "lines under a key": "\n".join(json.dumps({"time": 1, "data": part}) for part in PARTS),
    "base64 ids and enum names": json_format.MessageToJson(MESSAGE),
    "snake case": json_format.MessageToJson(MESSAGE, preserving_proto_field_name=True),
    "tempo": json.dumps(DOCUMENT).replace("resourceSpans", "batches").replace("scopeS", "instrumentationLibraryS"),
    "protobuf": as_protobuf(DOCUMENT),
    "the collector's protobuf": b"".join(len(part).to_bytes(4, "big") + part for part in map(as_protobuf, PARTS)),
}


def read(content, name="traces.json"):
    return read_trace_file(content if isinstance(content, bytes) else content.encode(), Path(name))


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_otlp_gives_the_same_spans(form):
    file = read(FORMS[form])
    assert (file.spans, file.skipped) == (SPANS, 0)


def test_what_the_sdks_console_exporter_prints():
    tracer = TracerProvider().get_tracer("app")
    with tracer.start_as_current_span("root", start_time=NOON) as root:
        child = tracer.start_span("child", attributes={"n": 2**63 - 1, "list": ["a"]}, start_time=NOON + 1000)
        child.add_event("happened", {"x": 1.5}, NOON)
        child.add_link(root.get_span_context())
        child.end(NOON + 5000)
    first, second = read(child.to_json() + "\n" + root.to_json()).spans
    assert first.scope == {}  # which that exporter leaves out
    first.scope = {"name": "app"}
    assert (first, second.parent_id) == (*from_sdk([child]), None)


@pytest.mark.parametrize(
    "moment",
    [
        NOON + 250_000_000,
        str(NOON + 250_000_000),
        NOON // 1000 + 250_000,
        NOON // 10**6 + 250,
        NOON / 1e9 + 0.25,
        [NOON // 10**9, 250_000_000],
        "2026-09-15T14:00:00.250000000+02:00",
        "2026-09-15 12:00:00.25",
    ],
)
def test_times_in_a_span_dump(moment):
    assert read(json.dumps(DUMP | {"start_time": moment})).spans[0].start_ns == NOON + 250_000_000


def test_a_dumped_span_with_no_end_ends_where_it_began():
    assert read(json.dumps(DUMP | {"end_time": None})).spans[0].end_ns == NOON


def test_jaegers_tags_go_back_to_their_fields():
    def tags(**values):
        return [{"key": key.replace("_", "."), "value": value} for key, value in values.items()]

    references = [{"refType": "FOLLOWS_FROM", "traceID": "f", "spanID": "1"}, {"traceID": "abc", "spanID": "2"}]
    span = {"traceID": "abc", "spanID": "3", "operationName": "get", "startTime": 5, "duration": 2, "processID": "p1"}
    span |= {"references": references, "tags": tags(error=True, span_kind="client", otel_scope_name="lib")}
    span["logs"] = [{"timestamp": 6, "fields": tags(event="retry", attempt=2)}]
    (got,) = read(json.dumps({"data": [{"spans": [span], "processes": {"p1": {"serviceName": "shop"}}}]})).spans
    assert (got.trace_id, got.parent_id, got.start_ns, got.end_ns) == ("abc".zfill(32), "2".zfill(16), 5000, 7000)
    assert (got.status_code, got.otel_kind, got.scope) == (2, 3, {"name": "lib"})
    assert (got.resource, got.links[0]["span_id"]) == ({"service.name": "shop"}, "1".zfill(16))
    assert got.events == [{"name": "retry", "time_ns": 6000, "attributes": {"attempt": 2}}]


@pytest.mark.parametrize("between", [",", "\n"])
def test_bad_records_are_counted_and_the_rest_are_kept(between):
    records = [{"name": "no ids"}, DUMP, DUMP | {"start_time": "yesterday"}, DUMP | {"span_id": 7.5}]
    text = between.join(map(json.dumps, records))
    file = read(f"[{text}]" if between == "," else text)
    assert (len(file.spans), file.skipped) == (1, 3)


@pytest.mark.parametrize(
    "content",
    [
        "",
        "case,score\na,1\n",
        "\ncase,score\na,1\n",
        '[{"case": "a", "score": 1, "trace_id": "ab", "span_id": "cd"}]',
        '{"batches": [{"size": 3}]}',
        '{"case": "cut',
        b"PK\x03\x04\xff",
        b"\x00\x00\x00\x00",
    ],
)
def test_other_files_are_left_to_other_readers(content):
    assert read(content) is None


@pytest.mark.parametrize(
    ("content", "name", "said"),
    [
        (f"{LINES[0]}\n{LINES[1][:-9]}", "t.jsonl", "t.jsonl, line 2, column .* cut short"),
        (f'{LINES[0]}\n{{"resourceSpans": 7}}', "t.jsonl", "line 2: resourceSpans must be a list"),
        pytest.param('{"resourceSpans":' + "[" * 50_000, "t.json", "nest too deeply", id="deep"),
        (json.dumps(DOCUMENT, ensure_ascii=False).encode("latin-1"), "t.json", "not UTF-8"),
        (as_protobuf(DOCUMENT)[:-5], "t.pb", "cut short"),
    ],
)
def test_a_damaged_trace_file_is_explained(content, name, said):
    with pytest.raises(CheckreinError, match=said):
        read(content, name)
