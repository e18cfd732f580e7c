"""Traces that other projects recorded, against totals that were worked out without checkrein."""

import json

import pytest

from checkrein.core.backend import use
from checkrein.core.files import read_bytes
from checkrein.core.messages import tool_calls
from checkrein.tracing import Trace
from checkrein.tracing.cost import PriceList
from checkrein.tracing.ingest import read_trace_file
from checkrein.tracing.queries import TraceQuery
from checkrein.tracing.store import SpanWriter, Store
from checkrein.tracing.traces import turns
from support.outside import expected, shared_file
from support.spans import select

FILES = [
    "agent-prism/rag_earnings_agent.json",
    "agent-prism/smol_deep_research_agent.json",
    "agentevals/helm.json",
    "agentevals/tempo_export_with_batches.json",
    "opentelemetry-proto/trace.json",
    "sideseat/crewai.jsonl.gz",
    "sideseat/langchain-spans.json",
    "sideseat/strands-bedrock-spans.json",
    "sideseat/strands-openai-spans.json",
    "strands-evals/adk_live_spans.json",
    "strands-evals/openai_agents_genai_live_spans.json",
    "strands-evals/openai_agents_openinference_live_spans.json",
    "strands-evals/pydantic_ai_live_spans.json",
]
TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")


def read(name):
    path = shared_file(f"traces/{name}")
    return read_trace_file(read_bytes(path), path)


@pytest.mark.parametrize("name", FILES)
def test_counts_and_tokens_are_the_true_ones(name):
    file, wanted = read(name), expected(f"traces/{name}")
    added, again = use(Store).add_new(file.spans), use(Store).add_new(file.spans)
    (found,) = select(f"""
        SELECT count(DISTINCT trace_id) AS traces, count(*) AS spans,
            count(*) FILTER (parent_id IS NOT NULL AND parent_id NOT IN (SELECT span_id FROM spans))
                AS spans_with_missing_parent,
            count(*) FILTER (call = 'model') AS llm_calls, count(*) FILTER (call = 'tool') AS tool_calls,
            coalesce(list(DISTINCT model ORDER BY model) FILTER (call = 'model'), []) AS models,
            {", ".join(f"coalesce(sum({column}), 0) AS {column}" for column in TOKENS)}
        FROM spans
    """)
    assert found == {key: wanted[key] for key in found}
    assert (file.skipped, added.spans + added.duplicates, again.spans) == (0, wanted["span_records"], 0)


@pytest.mark.parametrize("name", ["opentelemetry-proto/logs.json", "opentelemetry-proto/events.json"])
def test_the_log_files_hold_no_spans(name):
    file = read(name)
    assert (file.spans, file.skipped) == ([], expected(f"traces/{name}")["log_records"])


@pytest.mark.parametrize(
    ("name", "asked", "tools"),
    [
        ("agentevals/helm.json", "list all Helm releases", ["helm_list_releases"]),
        ("strands-evals/adk_live_spans.json", "What is 15 multiplied by 37?", ["calculator"]),
        ("strands-evals/pydantic_ai_live_spans.json", "What's the weather like in Seattle right now?", ["get_weather"]),
        (
            "strands-evals/openai_agents_openinference_live_spans.json",
            "What is 42 multiplied by 17, then divided by 3?",
            ["ask_math_specialist", "multiply_numbers", "divide_numbers", "divide_numbers"],
        ),
    ],
)
def test_a_trace_reads_as_a_conversation(name, asked, tools):
    trace = Trace(read(name).spans, PriceList())
    messages = [turn.message for turn in turns(trace)]
    requested = [call for message in messages for call in tool_calls(message)]
    assert (trace.input, trace.output) == (asked, messages[-1]["content"])
    assert [call.name for call in requested] == tools
    assert [(call.tool_call_id, call.arguments) for call in trace.tool_calls] == [
        (call.id, json.loads(call.arguments)) for call in requested
    ]
    assert tools[0] in [tool["function"]["name"] for tool in trace.model_calls[0].tool_definitions]


def test_a_list_of_traces_shows_what_was_asked_and_answered():
    for name in ("adk_live_spans.json", "pydantic_ai_live_spans.json", "openai_agents_genai_live_spans.json"):
        use(SpanWriter).append(read(f"strands-evals/{name}").spans)
    listed = use(Store).traces(TraceQuery(order="oldest")).traces
    assert [(trace.input[:18], trace.output[:19]) for trace in listed] == [
        ("What's the weather", "The current weather"),
        ("What is 15 multipl", "15 multiplied by 37"),
        ("Look up the stock ", "The current stock p"),
    ]
