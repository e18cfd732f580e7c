"""Traces that other projects recorded, against totals that were worked out without checkrein."""

import pytest

from checkrein.core.backend import use
from checkrein.core.files import read_bytes
from checkrein.tracing.files import read_trace_file
from checkrein.tracing.store import Store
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
