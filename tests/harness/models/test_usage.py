"""Token counts, from the provider or estimated, as they reach the store."""

import socket
from pathlib import Path

import pytest

from checkrein import tracing
from checkrein.core.usage import Usage
from checkrein.harness import Agent
from support.commands import python
from support.model_server import Raw, chunk, events
from support.providers import ask, claude, claude_says, gpt
from support.spans import select, total

ANSWER = "Sixteen bytes..."


def test_missing_usage_is_counted_by_tiktoken_and_marked_in_the_store(model_server, vocabulary):
    model_server.usage = lambda request: None
    model_server.script = [ANSWER]
    Agent("quick", instructions="Be brief.", model="gpt-4o-mini").run("Hello")
    tracing.flush()
    sent = len("system" + "Be brief." + "user" + "Hello") + 3 * 3
    assert select("select input_tokens, output_tokens, usage_estimated from spans where input_tokens > 0") == [
        {"input_tokens": sent, "output_tokens": 16, "usage_estimated": True}
    ]


@pytest.mark.parametrize("dropped", [False, True])
def test_a_whole_stream_that_lacks_its_usage_is_estimated(model_server, vocabulary, dropped):
    model_server.script = [Raw(200, events(chunk(content=ANSWER), chunk("stop")), cut=dropped)]
    assert ask(gpt(model_server), on_text=lambda text: None).usage == Usage(15, 16, estimated=True)


def test_only_the_missing_count_is_estimated(model_server, vocabulary):
    model_server.script = [claude_says(ANSWER, output_tokens=None)]
    assert ask(claude(model_server)).usage == Usage(10, 16, estimated=True)


def test_without_a_vocabulary_the_count_is_rough_and_nothing_is_downloaded(model_server, monkeypatch):
    model_server.usage = lambda request: None
    model_server.respond = lambda request: ANSWER
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "empty")
    with socket.create_server(("127.0.0.1", 0)) as silent_proxy:
        for variable in ("HTTPS_PROXY", "https_proxy"):
            monkeypatch.setenv(variable, f"http://127.0.0.1:{silent_proxy.getsockname()[1]}")
        python(
            """
            import sys
            from checkrein.harness import Agent
            for _ in range(2):
                Agent("quick", instructions="Be brief.", model="gpt-4o-mini").run("Hello")
            assert "tiktoken" not in sys.modules
            """
        )
    rows = select("select output_tokens, usage_estimated from spans where input_tokens > 0")
    assert rows == [{"output_tokens": 5, "usage_estimated": True}] * 2


def test_anthropics_cache_is_priced_by_its_reads_and_both_lifetimes(model_server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", model_server.url.removesuffix("/v1"))
    monkeypatch.setenv("ANTHROPIC_API_KEY", "test-key")
    lifetimes = {"ephemeral_5m_input_tokens": 2000, "ephemeral_1h_input_tokens": 1000}
    cache = {"cache_read_input_tokens": 6000, "cache_creation_input_tokens": 3000, "cache_creation": lifetimes}
    model_server.script = [claude_says("Hi", input_tokens=1000, output_tokens=500, service_tier="standard", **cache)]
    result = Agent("quick", instructions="Be brief.", model="anthropic:claude-sonnet-4-5").run("Hello")
    tracing.flush()
    spent = total()
    assert (spent.input_tokens, spent.cache_read_tokens, spent.cache_write_tokens) == (10_000, 6000, 3000)
    dollars = (1000 * 3 + 6000 * 0.30 + 2000 * 3.75 + 1000 * 6 + 500 * 15) / 1e6
    assert (spent.cost_usd, result.cost_usd) == pytest.approx((dollars, dollars))


@pytest.mark.slow
def test_instrumentations_of_the_sdks_add_no_second_call(model_server, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    model_server.usage = lambda request: {"prompt_tokens": 10, "completion_tokens": 5}
    model_server.script = ["plain", "streamed", claude_says("Hi"), "the application's own"]
    python(
        """
        import importlib, sys
        import openai
        from checkrein import tracing
        from checkrein.harness import Agent, AnthropicModel
        from support.instrumented import INSTRUMENTORS

        tracing.init()
        for module, name in map(INSTRUMENTORS.get, ("openinference", "traceloop", "opentelemetry")):
            getattr(importlib.import_module(module), name)().instrument()
        Agent("ours", instructions="Be brief.", model="gpt-4o-mini").run("Hello")
        Agent("ours", instructions="Be brief.", model="gpt-4o-mini").run("Hello", on_text=print)
        claude = AnthropicModel("claude-sonnet-4-5", base_url=sys.argv[1], api_key="test-key")
        Agent("ours", instructions="Be brief.", model=claude).run("Hello")
        with tracing.task("theirs"):
            openai.OpenAI().chat.completions.create(model="gpt-4o-mini", messages=[{"role": "user", "content": "Hi"}])
        """,
        model_server.url.removesuffix("/v1"),
    )
    spent = total()
    assert (spent.llm_calls, spent.input_tokens, spent.output_tokens) == (4, 40, 20)
    assert select("select count(*) as spans from spans where agent = 'ours' group by trace_id") == [{"spans": 2}] * 3
