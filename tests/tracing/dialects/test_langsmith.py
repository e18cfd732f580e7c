"""LangSmith's own OpenTelemetry exporter, under LangChain and around the `openai` client."""

import pytest

from support.commands import python
from support.model_server import Raw
from support.spans import select

PROGRAM = """
    import os, sys
    os.environ.update(LANGSMITH_TRACING="true", LANGSMITH_TRACING_MODE="otel", LANGSMITH_API_KEY="none")
    os.environ.update(LANGSMITH_ENDPOINT=os.environ["OPENAI_BASE_URL"])
    from checkrein import tracing
    tracing.init()
    import langsmith, langsmith.wrappers, openai
    from langchain_core.prompts import ChatPromptTemplate
    from langchain_openai import ChatOpenAI

    client = langsmith.Client(info={})
    with langsmith.tracing_context(client=client, enabled=True):
        if sys.argv[1] == "langchain":
            (ChatPromptTemplate([("user", "{question}")]) | ChatOpenAI(model="gpt-5.4")).invoke({"question": "Rain?"})
        elif sys.argv[1] == "two calls":
            (ChatOpenAI(model="gpt-5.4") | (lambda reply: [reply]) | ChatOpenAI(model="gpt-5.4")).invoke("Rain?")
        else:
            wrapped = langsmith.wrappers.wrap_openai(openai.OpenAI())
            wrapped.chat.completions.create(model="gpt-5.4", messages=[{"role": "user", "content": "Rain?"}])
    client.flush()
    tracing.flush()
"""
REPLY = {
    "id": "chatcmpl-1",
    "object": "chat.completion",
    "model": "gpt-5.4",
    "service_tier": "flex",
    "choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "It rains."}}],
    "usage": {
        **{"prompt_tokens": 10_000, "completion_tokens": 500, "total_tokens": 10_500},
        "prompt_tokens_details": {"cached_tokens": 3000},
        "completion_tokens_details": {"reasoning_tokens": 200},
    },
}


@pytest.mark.slow
@pytest.mark.parametrize(("way", "count"), [("langchain", 1), ("two calls", 2), ("openai", 1)])
def test_each_call_counts_once_with_its_cache_reads_and_its_tier(way, count, model_server):
    model_server.script = [Raw(200, REPLY | {"id": f"chatcmpl-{number}"}) for number in range(count)]
    python(PROGRAM, way)
    columns = "input_tokens, cache_read_tokens, output_tokens, reasoning_tokens, cost_usd, cost_source"
    calls = select(f"SELECT {columns} FROM spans WHERE call = 'model'")
    assert [list(call.values()) for call in calls] == [[10_000, 3000, 500, 200, pytest.approx(0.01289), "list"]] * count
