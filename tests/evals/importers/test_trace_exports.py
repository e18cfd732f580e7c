"""Importing what Phoenix and Langfuse export."""

import csv
import itertools
import json
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from checkrein.core.backend import use
from checkrein.core.errors import CheckreinError
from checkrein.evals.importers import import_files
from checkrein.tracing.ingest import encode_traces
from checkrein.tracing.queries import TraceQuery
from checkrein.tracing.store import SpanWriter, Store, load_trace
from support.commands import checkrein
from support.outside import shared_file
from support.spans import NOON, call, span, task, total, trace_id


def listed():
    return use(Store).traces(TraceQuery()).traces


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".csv":
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(content[0]))
            writer.writeheader()
            writer.writerows(
                {k: json.dumps(v) if isinstance(v, dict | list) else v for k, v in r.items()} for r in content
            )
    else:
        path.write_text("\n".join(map(json.dumps, content)) if path.suffix == ".jsonl" else json.dumps(content))
    return path


@pytest.mark.parametrize("name", ["dataframe.csv", "dataframe.jsonl", "dataframe.parquet", "otlpv1.json", "rest.json"])
def test_every_export_of_phoenix_gives_the_same_traces(name):
    done = import_files([shared_file(f"phoenix/{name}")])
    assert (len(done.trace_ids), done.spans, done.skipped) == (3, 6, 0)
    spend = total(where={"user": ["ann"], "agent": ["support"], "model": ["gpt-4o-mini"]})
    assert (spend.llm_calls, spend.input_tokens, spend.cache_read_tokens, spend.output_tokens) == (3, 3000, 600, 300)
    assert (spend.cost_usd, spend.sources) == (pytest.approx(0.000585), ["list"])
    assert {(each.input, each.output) for each in listed()} == {("hi", "What is your order number?")}
    [model_call] = load_trace("efe9e2de5a33fa2c06905269d9b83364").model_calls
    [sent] = (s for s in json.loads(shared_file("phoenix/rest.json").read_text())["data"] if s["id"] == "U3Bhbjo1")
    assert model_call.span.attributes == sent["attributes"] | {"openinference.span.kind": "LLM"}


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_a_dataframe_keeps_tool_calls_events_metadata_and_text_that_looks_like_a_list(suffix):
    asked = {"tool_call.function.name": "find", "tool_call.function.arguments": '{"id": 7}'}
    row = {
        "name": "chat",
        "span_kind": "LLM",
        "start_time": pd.Timestamp(NOON, tz="UTC"),
        "status_code": "ERROR",
        "events": [{"name": "exception", "timestamp": "2026-09-15T12:00:00+00:00", "attributes": {"a.b": "c"}}],
        "context.span_id": "0000000000000012",
        "context.trace_id": trace_id(1),
        "attributes.user.id": "007",
        "attributes.input.value": "['a']",
        "attributes.metadata": {"plan": "gold"},
        "attributes.llm.output_messages": [{"message.role": "assistant", "message.tool_calls": [asked]}],
    }
    frame, path = pd.DataFrame([row]), Path(f"spans.{suffix}")
    frame.to_json(path, orient="records", lines=True, date_format="iso") if suffix == "jsonl" else getattr(
        frame, f"to_{suffix}"
    )(path)
    import_files([path])
    trace = load_trace(trace_id(1))
    assert (trace.status, trace.metadata, trace.top.facts["user"]) == ("failed", {"plan": "gold"}, "007")
    assert trace.top.input == "['a']"
    assert trace.top.span.events == [{"name": "exception", "time_ns": NOON, "attributes": {"a.b": "c"}}]
    assert trace.top.output_message["tool_calls"][0]["function"] == {"name": "find", "arguments": '{"id": 7}'}


def test_ids_may_be_numbers():
    import_files([shared_file("reported/integer-ids.json")])
    [trace] = listed()
    assert (trace.trace_id, trace.agent) == (f"{214933908099603316458134831733103562640:032x}", "desk")
    assert (trace.llm_calls, trace.input_tokens, trace.output_tokens) == (1, 640, 22)
    assert [each.depth for each in load_trace(trace.trace_id).spans] == [0, 1]


def test_a_trace_under_an_http_span_shows_its_input_and_output():
    import_files([shared_file("reported/http-root-no-input.json")])
    [summary] = listed()
    trace = load_trace(summary.trace_id)
    assert (summary.input, summary.output) == (trace.input, trace.output) == ("Hi", "Hello")


@pytest.mark.parametrize("holder", ["agent", "call"])
def test_the_text_under_an_http_span_may_be_on_the_agent_or_on_the_call_alone(holder):
    spread = {f"llm.{side}_messages.0.message.content": text for side, text in (("input", "Hi"), ("output", "Hello"))}
    words = {"input.value": "Hi", "output.value": "Hello"} if holder == "agent" else {}
    agent = span(1, 2, 1, {"openinference.span.kind": "AGENT"} | words)
    use(SpanWriter).append([span(1, 1), agent, call(1, 3, 2, more=None if words else spread)])
    [summary], trace = listed(), load_trace(trace_id(1))
    assert (summary.input, summary.output) == (trace.input, trace.output) == ("Hi", "Hello")


UUID = "5b8aa5a2-d2c8-42e7-9f1b-3c6d0e4f7a91"
SHARED = {"project_id": "p1", "environment": "production", "updated_at": "2026-09-15 12:00:09.000000"}
TRACE = SHARED | {
    "id": UUID,
    "timestamp": "2026-09-15 12:00:00.000000",
    "name": "support",
    "metadata": {"plan": "gold"},
    "user_id": "ann",
    "session_id": "s1",
    "public": False,
    "bookmarked": False,
    "tags": ["beta"],
    "input": "Where is it?",
    "output": "On its way.",
}
ROOT = SHARED | {
    "id": "root-1",
    "trace_id": UUID,
    "type": "SPAN",
    "parent_observation_id": None,
    "start_time": "2026-09-15 12:00:00.100000",
    "end_time": "2026-09-15 12:00:03.000000",
    "name": "support",
    "metadata": {},
    "level": "DEFAULT",
    "status_message": None,
    "input": "Where is it?",
    "output": "On its way.",
    "provided_model_name": None,
    "usage_details": {},
    "cost_details": {},
    "completion_start_time": None,
    "prompt_name": None,
    "prompt_version": None,
    "total_cost": None,
}
GENERATION = ROOT | {
    "id": "generation-1",
    "type": "GENERATION",
    "parent_observation_id": "root-1",
    "start_time": "2026-09-15 12:00:01.000000",
    "name": "answer",
    "input": '[{"role": "user", "content": "Where is it?"}]',
    "provided_model_name": "gpt-4o-mini",
    "usage_details": {"input": 800, "input_cached_tokens": 200, "output": 100, "total": 1100},
    "completion_start_time": "2026-09-15 12:00:01.250000",
    "prompt_name": "support",
    "prompt_version": 3,
}
SCORE = SHARED | {
    "id": "score-1",
    "timestamp": "2026-09-15 12:01:00.000000",
    "trace_id": UUID,
    "session_id": None,
    "name": "helpful",
    "value": 0.75,
    "source": "ANNOTATION",
    "comment": "Nearly",
    "data_type": "NUMERIC",
    "string_value": None,
}
CATEGORY = SCORE | {"id": "score-2", "name": "tone", "value": 0, "data_type": "CATEGORICAL", "string_value": "kind"}
TRACE_FIELDS = {"user_id": "ann", "session_id": "s1", "trace_name": "support", "tags": [], "metadata": {"plan": "gold"}}
ENRICHED = [{k: "" if v is None else v for k, v in row.items()} | TRACE_FIELDS for row in (GENERATION, ROOT)]


def from_api(record):
    def camel(name):
        first, *rest = name.replace("provided_model_name", "model").split("_")
        return first + "".join(map(str.title, rest))

    def value(item):
        return item.replace(" ", "T")[:-3] + "Z" if str(item).startswith("2026-") else item

    return {camel(name): value(item) for name, item in record.items()}


def page(*records):
    return {"data": list(map(from_api, records)), "meta": {"page": 1, "limit": 50}}


def check_the_trace(spans):
    [found] = listed()
    assert (found.trace_id, found.name, found.spans, found.status) == (
        UUID.replace("-", ""),
        "support",
        spans,
        "completed",
    )
    assert (found.user, found.conversation, found.env, found.metadata) == ("ann", "s1", "production", {"plan": "gold"})
    assert (found.input, found.output, found.version) == ("Where is it?", "On its way.", "support@3")
    assert (found.llm_calls, found.input_tokens, found.cache_read_tokens, found.output_tokens) == (1, 1000, 200, 100)
    assert (found.cost_usd, found.sources) == (pytest.approx(0.000195), ["list"])
    assert found.scores == {"helpful": 0.75, "tone:kind": 1}
    trace = load_trace(found.trace_id)
    assert [each.depth for each in trace.spans] == list(range(spans))
    assert trace.model_calls[0].facts["first_token_ms"] == pytest.approx(250, abs=0.01)
    assert {(score.source, score.comment) for score in trace.all_scores} == {("person", "Nearly")}


@pytest.mark.parametrize("suffix", ["json", "jsonl", "csv"])
def test_langfuses_blob_storage_is_read_from_its_folder(suffix):
    for name, rows in {"traces/1": [TRACE], "observations/1": [GENERATION], "observations/2": [ROOT]}.items():
        write(f"export/{name}.{suffix}", rows)
    write(f"export/scores/1.{suffix}", [SCORE, CATEGORY])
    Path(f"export/scores/2.{suffix}").write_text("")
    done = import_files([Path("export")])
    assert (done.spans, done.scores, done.skipped) == (3, 2, 0)
    check_the_trace(3)
    assert (import_files([Path("export")]).duplicates, len(load_trace(UUID[:8]).all_scores)) == (3, 2)


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_enriched_observations_need_no_trace_record(suffix):
    import_files([write(f"observations.{suffix}", ENRICHED), write(f"scores.{suffix}", [SCORE, CATEGORY])])
    check_the_trace(2)


def test_parquet_has_maps_and_typed_times():
    rows = [row | {"cost_details": None} for row in ENRICHED]
    table = pa.Table.from_pylist(
        [row | {"prompt_version": 3.0 if row["prompt_name"] else None, "usage_details": None} for row in rows]
    )
    usage = pa.array([row["usage_details"] for row in rows], pa.map_(pa.string(), pa.uint64()))
    table = table.drop_columns("usage_details").append_column("usage_details", usage)
    starts = table["start_time"].cast(pa.timestamp("us"))
    pq.write_table(table.drop_columns("start_time").append_column("start_time", starts), "1.parquet")
    import_files([Path("1.parquet"), write("scores.json", [SCORE, CATEGORY])])
    check_the_trace(2)


def test_an_export_of_both_kinds_counts_once():
    import_files([write("v2.jsonl", ENRICHED), write("old.jsonl", [ROOT, GENERATION, TRACE, SCORE, CATEGORY])])
    check_the_trace(3)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_pages_of_the_api_may_be_imported_one_by_one_in_any_order(order):
    pages = [page(TRACE | {"observations": ["root-1"], "scores": []}), page(ROOT, GENERATION), page(SCORE, CATEGORY)]
    for number in order:
        import_files([write(f"{number}.json", pages[number])])
    check_the_trace(3)


def test_one_trace_from_the_api_holds_its_observations_and_scores():
    parts = {"observations": page(ROOT, GENERATION)["data"], "scores": page(SCORE, CATEGORY)["data"]}
    import_files([write("trace.json", from_api(TRACE) | parts)])
    check_the_trace(3)


@pytest.mark.parametrize("step", [1, -1])
def test_the_latest_version_of_an_observation_counts(step):
    running = GENERATION | {"end_time": None, "usage_details": {}, "updated_at": "2026-09-15 12:00:01.000000"}
    files = [write("1.jsonl", [running]), write("2.jsonl", [GENERATION, ROOT | {"level": "ERROR"}, TRACE])]
    import_files(files[::step])
    assert [(each.input_tokens, each.status) for each in listed()] == [(1000, "failed")]


def test_older_usage_recorded_costs_and_opentelemetry_attributes_are_read():
    sent = {"gen_ai.system": "openai", "gen_ai.usage.input_tokens": "1000"}
    older = {"usage_details": None, "usage": {"input": 7, "output": 3, "total": 10, "unit": "TOKENS"}}
    rows = [
        GENERATION | {"metadata": {"attributes": json.dumps(sent), "resourceAttributes": "{}", "scope": "{}"}},
        GENERATION | older | {"id": "2", "calculated_total_cost": 0.5},
        GENERATION | {"id": "3", "usage_details": {}, "usage": {"input": 0, "output": 0, "total": 0}},
    ]
    import_files([write("page.json", page(*rows))])
    spend = total()
    assert (spend.input_tokens, spend.cost_usd, spend.unpriced_calls) == (1007, pytest.approx(0.500195), 1)
    assert (total(where={"provider": ["openai"]}).input_tokens, listed()[0].metadata) == (1000, {})


def test_scores_name_their_subject_and_text_is_no_score():
    bare = {name: value for name, value in SCORE.items() if name != "trace_id"}
    rows = [
        bare | {"id": "1", "value": True, "data_type": "BOOLEAN", "subject": {"kind": "trace", "id": UUID}},
        bare | {"id": "2", "name": "b", "subject": {"kind": "observation", "id": "root-1", "traceId": UUID}},
        bare | {"id": "3", "name": "c", "subject": {"kind": "session", "id": "s1"}},
        SCORE | {"id": "4", "name": "note", "value": 0, "data_type": "TEXT", "string_value": "Hm"},
    ]
    done = import_files([write("scores.json", page(*rows)), write("rest.json", page(TRACE, GENERATION))])
    assert load_trace(UUID[:8]).scores == {"helpful": 1, "b": 0.75, "c": 0.75}
    assert done.skipped == 1
    assert "'note' was not kept: it is text" in done.notes[0]


DUMP = {"trace_id": trace_id(1), "span_id": "00000000000000ab", "name": "chat", "start_time": NOON}
TOKENS = "gen_ai.usage.input_tokens"
REFUSED = {
    "'tags', which is not read": [DUMP | {"tags": {TOKENS: 5}}],
    f"'{TOKENS}', which is not read": [DUMP | {TOKENS: 5}],
    "under 'value', which is not read": [
        DUMP | {"attributes": [{"key": TOKENS, "value": {"type": "INT64", "value": 5}}]}
    ],
    "under 'int_value'": json.loads(json.dumps(encode_traces([task(1), call(1)])).replace("intValue", "int_value")),
    "nothing was imported; skipped 1 record.*not hex": [DUMP | {"span_id": "seven"}],
    "llm.token_count.prompt is '5,0'": [DUMP | {"attributes.llm.token_count.prompt": "5,0"}],
    "nothing was imported; it has no spans": {"resourceSpans": []},
    "is empty, so nothing was imported": {"data": [], "meta": {"page": 1}},
}


@pytest.mark.parametrize("cause", REFUSED)
def test_an_import_that_keeps_nothing_or_would_drop_attributes_is_an_error(cause):
    with pytest.raises(CheckreinError, match=f"spans.json.*{cause}"):
        import_files([write("spans.json", REFUSED[cause])])
    assert not use(Store).sql("SELECT * FROM spans").num_rows


def test_a_span_may_have_no_attributes():
    assert (
        import_files([write("spans.json", [DUMP | {"attributes": {}, "duration": [0, 5], "tags": ["a"]}])]).spans == 1
    )


def test_the_command_exits_with_2_for_a_file_that_gave_nothing_and_keeps_the_others():
    files = write("bad.json", [DUMP | {"span_id": "seven"}]), write("good.jsonl", ENRICHED)
    said = " ".join(checkrein("import", *files, status=2).stderr.split())
    assert "bad.json: nothing was imported" in said
    assert "The other files were imported." in said
    assert total().llm_calls == 1
