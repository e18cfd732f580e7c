import json
import math

import pytest
from google.protobuf import json_format
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from checkrein.core.backend import use
from checkrein.core.errors import CheckreinError, NotFoundError
from checkrein.core.jsontext import to_json, to_text
from checkrein.tracing import names
from checkrein.tracing.ingest import MAX_NESTING, MAX_TEXT_LENGTH, decode_logs, decode_traces, encode_traces, to_pairs
from checkrein.tracing.queries import CostQuery, PruneRequest, TraceQuery
from checkrein.tracing.span import plain_value
from checkrein.tracing.store import SpanWriter, Store, load_trace
from checkrein.tracing.trace_report import to_document
from support.commands import checkrein, checkrein_json
from support.disk import files_holding
from support.otlp import as_protobuf
from support.spans import NOON, SECOND, call, keep, select, span, task, total, trace_id

pytestmark = pytest.mark.both_engines

ENCODINGS = ("json", "protobuf")
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats() | st.text() | st.binary(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
).map(plain_value)


def body(document, encoding, kind=TracesData):
    return json.dumps(document).encode() if encoding == "json" else as_protobuf(document, kind)


def sent(spans, encoding):
    return decode_traces(body(encode_traces(spans), encoding), encoding)


def with_second(**fields):
    """A request of two spans, the second with these fields as they are."""
    document = encode_traces([task(1), call(1)])
    document["resourceSpans"][0]["scopeSpans"][0]["spans"][1] |= fields
    return document


def logs(encoding, *records):
    on_call = {"traceId": trace_id(1), "spanId": f"{2:016x}", "timeUnixNano": str(NOON)}
    document = {"resourceLogs": [{"scopeLogs": [{"logRecords": [on_call | record for record in records]}]}]}
    return decode_logs(body(document, encoding, LogsData), encoding)


def said(name, **fields):
    return {"eventName": name, "body": {"kvlistValue": {"values": to_pairs(fields)}}}


def judged(**fields):
    attributes = {f"gen_ai.evaluation.{key.replace('_', '.')}": value for key, value in fields.items()}
    return {"eventName": "gen_ai.evaluation.result", "attributes": to_pairs(attributes)}


def nested(depth):
    return {"in": nested(depth - 1)} if depth else "core"


@pytest.mark.parametrize("encoding", ENCODINGS)
@given(attributes=st.dictionaries(st.text(), VALUES, max_size=4))
def test_all_of_a_span_is_kept(encoding, attributes):
    whole = span(1, 2, 1, attributes, status_code=2, status_message="no", otel_kind=3, resource=attributes)
    whole.events = [{"name": "e", "time_ns": 2**64 - 1, "attributes": attributes, "dropped_attributes_count": 1}]
    whole.links = [{"trace_id": trace_id(9), "span_id": "ab" * 8, "attributes": attributes, "flags": 256}]
    whole.scope = {"name": "n", "version": "1", "attributes": {"a": 0}, "schema_url": "s", "resource_schema_url": "r"}
    whole.extras = {"flags": 257, "trace_state": "a=b", "dropped_events_count": 3}
    assert repr(sent([whole], encoding).spans) == repr([whole])  # which tells 0 from 0.0 and from False


def test_json_is_read_in_every_spelling_that_senders_use():
    values = {"text": {"intValue": "9007199254740993"}, "number": {"intValue": 9007199254740993, "later": 1}}
    values |= {"exponent": {"intValue": "1e3"}, "double": {"doubleValue": "1.5"}, "nan": {"doubleValue": math.nan}}
    values |= {"half an emoji": {"stringValue": "a\ud83d"}, "empty": None}
    document = with_second(
        traceId=trace_id(1).upper(),
        spanId="AAAAAAAAAP8=",
        parentSpanId="0" * 16,
        kind="SPAN_KIND_CLIENT",
        status={"code": "STATUS_CODE_ERROR"},
        startTimeUnixNano=NOON + 1,
        attributes=[{"key": key, "value": value} for key, value in values.items()],
        events=None,
        unknown={"ignored": True},
    )
    _, read = decode_traces(body(document, "json"), "json").spans
    assert (read.trace_id, read.span_id, read.parent_id) == (trace_id(1), f"{255:016x}", None)
    assert (read.otel_kind, read.status_code, read.start_ns) == (3, 2, NOON + 1)
    assert list(read.attributes.values()) == [2**53 + 1, 2**53 + 1, 1000, 1.5, {"doubleValue": "NaN"}, "a?", None]


@pytest.mark.parametrize(
    ("encodings", "fields", "cause"),
    [
        (ENCODINGS, {"traceId": "0" * 32}, "trace id"),
        (ENCODINGS, {"traceId": "abcd"}, "trace id"),
        (ENCODINGS, {"spanId": ""}, "span id"),
        (ENCODINGS, {"parentSpanId": "abcd"}, "parent's id"),
        (ENCODINGS, {"attributes": to_pairs({"deep": nested(MAX_NESTING + 1)})}, "nests deeper"),
        (["json"], {"spanId": "z" * 16}, "not hex"),
        (["json"], {"startTimeUnixNano": "-1"}, "startTimeUnixNano must be"),
        (["json"], {"endTimeUnixNano": "soon"}, "endTimeUnixNano must be"),
        (["json"], {"endTimeUnixNano": True}, "endTimeUnixNano must be"),
        (["json"], {"attributes": {"a": 1}}, "attributes must be a list"),
        (["json"], {"events": [7]}, "events must be an object"),
    ],
)
def test_one_bad_span_is_counted_and_the_rest_are_kept(encodings, fields, cause):
    for encoding in encodings:
        decoded = decode_traces(body(with_second(**fields), encoding), encoding)
        assert (decoded.spans, decoded.rejected) == ([task(1)], 1)
        assert "'chat gpt-4o-mini'" in decoded.reason
        assert cause in decoded.reason


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_values_reach_up_to_their_limits(encoding):
    within = span(1, 1, attributes={"long": "x" * MAX_TEXT_LENGTH})
    within.events = [{"name": "deep", "time_ns": 1, "attributes": {"deep": nested(MAX_NESTING)}}]
    decoded = sent([within, span(1, 2, attributes={"long": "x" * (MAX_TEXT_LENGTH + 1)})], encoding)
    assert (decoded.spans == [within], decoded.rejected) == (True, 1)


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (b"\n\xff\xff", "protobuf"),
        (b'{"resourceSpans": []}', "protobuf"),
        (b'{"resourceSpans": [', "json"),
        (b"[]", "json"),
        (b'{"resourceSpans": {}}', "json"),
        (b"\xff\xfe\xfd", "json"),
        pytest.param(b"[" * 100_000, "json", id="deep"),
    ],
)
def test_an_undecodable_body_is_refused(content, encoding):
    with pytest.raises(CheckreinError, match="The body"):
        decode_traces(content, encoding)


def test_an_empty_request_succeeds_and_one_in_snake_case_is_warned_of():
    for content, encoding in ((b"", "protobuf"), (b"{}", "json")):
        empty = decode_traces(content, encoding)
        assert (empty.spans, empty.rejected, empty.reason) == ([], 0, None)
    message = TracesData.FromString(as_protobuf(encode_traces([task(1)])))
    snake = decode_traces(json_format.MessageToJson(message, preserving_proto_field_name=True).encode(), "json")
    assert (snake.spans, snake.rejected) == ([], 0)
    assert "no resourceSpans" in snake.reason


def test_impossible_values_break_no_query_and_integers_keep_every_digit():
    counts = {"gen_ai.usage.input_tokens": {"intValue": "many"}, "gen_ai.usage.output_tokens": {"doubleValue": "NaN"}}
    counts |= {names.OPERATION: {"stringValue": "chat"}, names.METADATA_PREFIX + "n": {"intValue": str(2**63 - 1)}}
    attributes = [{"key": key, "value": value} for key, value in counts.items()]
    document = with_second(attributes=attributes, startTimeUnixNano=str(2**64 - 1), endTimeUnixNano="5", kind=2**40)
    keep(*decode_traces(body(document, "json"), "json").spans)
    assert (total().llm_calls, total().input_tokens) == (1, None)
    assert use(Store).traces(TraceQuery()).traces[0].metadata == {"n": 2**63 - 1}
    assert checkrein("trace", trace_id(1)).stdout.count(str(2**63 - 1)) == 1


@pytest.mark.parametrize(
    "written",
    [r'"a\ud83d"', "NaN", "1e999", "9" * 400, *("[" * depth + "]" * depth for depth in (250, 900))],
    ids=lambda written: f"{written[:8]}-{len(written)}",
)
def test_odd_json_within_an_attribute_breaks_neither_compaction_nor_a_report(written):
    said = f'{{"messages": [{{"role": "user", "content": {written}}}]}}'
    root = task(1, {"metadata": f'{{"user_id": {written}, "a": {written}}}', names.INPUT: said})
    mlflow = call(1, 3, more={"mlflow.spanType": '"LLM"', "mlflow.llm.provider": written})
    keep(*sent([root, call(1, more={"metadata": '{"b": 1}'}), mlflow], "json").spans)
    use(Store).compact()
    assert (total().llm_calls, use(Store).traces(TraceQuery()).total) == (2, 1)
    assert sum(group.llm_calls for group in use(Store).cost(CostQuery(by=["user", "meta.a"])).groups) == 2
    trace = load_trace(trace_id(1))
    assert trace.trace_id in to_json(to_document(trace))
    assert to_text(trace.input).encode()


@pytest.mark.parametrize(("encoding", "logs_first"), [("json", True), ("protobuf", False)])
def test_content_in_logs_shows_on_its_span_and_counts_as_no_span(encoding, logs_first):
    records = [said("gen_ai.user.message", content=words) for words in ("yes", "b", "yes", "a")]
    rows = logs(encoding, *records, said("gen_ai.choice", message={"content": "Hi"})).spans
    first, second = (rows, [task(1), call(1)]) if logs_first else ([task(1), call(1)], rows)
    keep(*first)
    use(Store).compact()
    if logs_first:
        assert use(Store).traces(TraceQuery()).total == 0
        with pytest.raises(NotFoundError, match="Only log records"):
            load_trace(trace_id(1))
    keep(*second, *logs(encoding, *records).spans)
    for _ in ("fresh", "settled"):
        _, chat = load_trace(trace_id(1)).spans
        assert [message["content"] for message in chat.input_messages] == ["yes", "b", "yes", "a"]
        assert chat.output_message == {"role": "assistant", "content": "Hi"}
        assert select("SELECT spans, (SELECT count(*) FROM spans) AS rows FROM traces") == [{"spans": 2, "rows": 2}]
        use(Store).compact()


@pytest.mark.parametrize("content_only", [False, True])
def test_log_records_are_pruned_with_or_without_their_span(content_only, project):
    record = said("gen_ai.user.message", content="a secret")
    keep(call(1), *logs("json", record, record | {"traceId": trace_id(2)}).spans)
    assert files_holding(project, "a secret")
    pruned = use(Store).prune(PruneRequest(NOON + 9 * SECOND, content_only=content_only))
    assert (pruned.spans, files_holding(project, "a secret")) == (1, [])
    assert len(select("FROM spans")) == content_only


def test_evaluation_results_become_scores_once():
    records = [
        judged(name="relevance", score_value=0.25, explanation="Off topic"),
        judged(name="safe", score_label="PASS"),
        judged(name="tone", score_label="warm"),
        judged(name="broken", score_value=plain_value(math.inf)),
        judged(name="lost", score_value=1) | {"traceId": ""},
        {"body": {"stringValue": "an ordinary log line"}},
    ]
    for encoding in ENCODINGS:
        decoded = logs(encoding, *records)
        assert (decoded.spans, decoded.rejected) == ([], 4)
        use(SpanWriter).add_scores(decoded.scores)
    assert select("SELECT name, value, comment FROM scores ORDER BY name") == [
        {"name": "relevance", "value": 0.25, "comment": "Off topic"},
        {"name": "safe", "value": 1, "comment": "PASS"},
    ]


def test_evaluations_on_a_span_become_scores():
    listed = {f"trace.evaluations.{n}.evaluation.{k}": v for n in (0, 1) for k, v in (("name", f"e{n}"), ("score", n))}
    scores = sent([task(1, listed)], "protobuf").scores
    assert [(s.trace_id, s.name, s.value) for s in scores] == [(trace_id(1), "e0", 0), (trace_id(1), "e1", 1)]


@pytest.mark.slow
def test_a_long_prompt_and_a_wide_and_deep_trace_work():
    prompt = json.dumps([{"role": "user", "parts": [{"type": "text", "content": "word " * 2_000_000}]}])
    chain = [span(2, number, number - 1) for number in range(2, 25_001)]
    fan = [call(2, number, 25_000, tokens=(2, 1)) for number in range(25_001, 50_001)]
    keep(*sent([task(1), call(1, more={names.INPUT_MESSAGES: prompt}), task(2), *chain, *fan], "protobuf").spans)
    assert checkrein_json("trace", trace_id(1))["spans"][1]["input"] == prompt
    assert "first 2,000 of 50,000 spans" in checkrein("trace", trace_id(2)).stdout
    use(Store).compact()
    assert (total().llm_calls, total().input_tokens) == (25_001, 51_000)
