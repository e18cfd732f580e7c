"""What a provider's usage object costs, and what limits and gates do with a cost that is inexact."""

import pytest

from checkrein import tracing
from checkrein.harness import Agent, AnthropicModel, Budget, OpenAIModel, tool
from support.model_server import Raw
from support.providers import ask, claude, claude_says, claude_stream
from support.spans import select

PLAIN = {"prompt_tokens": 1000, "completion_tokens": 100}


def billed(model):
    """Run a task, and return its cost, source and reasons in the store. Its own cost is that, if that is exact."""
    result = Agent("quick", instructions="Be brief.", model=model).run("Hello")
    tracing.flush()
    (row,) = select("SELECT cost_usd, cost_source, inexact FROM spans WHERE call = 'model'")
    assert result.cost_usd == (None if row["inexact"] else pytest.approx(row["cost_usd"]))
    return pytest.approx(row["cost_usd"]), row["inexact"]


def completion(model, usage, **more):
    choice = {"message": {"role": "assistant", "content": "Hi"}, "finish_reason": "stop"}
    return Raw(200, {"model": model, "choices": [choice], "usage": PLAIN | usage} | more)


@pytest.mark.parametrize(
    ("model", "usage", "params", "wanted"),
    [
        ("grok-4", {"total_tokens": 3100, "completion_tokens_details": {"reasoning_tokens": 2000}}, {}, (0.0345, None)),
        ("gpt-5", {"total_tokens": 1100, "completion_tokens_details": {"reasoning_tokens": 60}}, {}, (0.00225, None)),
        ("gemini-2.5-flash", {"total_tokens": 3100}, {}, (0.00555, None)),
        ("gpt-4o", {"total_tokens": 1200}, {}, (0.0045, "usage.total_tokens is not the sum of its parts")),
        (
            "gpt-audio",
            {"prompt_tokens_details": {"audio_tokens": 1000}, "completion_tokens_details": {"audio_tokens": 100}},
            {},
            (0.0384, None),
        ),
        ("gpt-4o", {"prompt_cache_hit_tokens": 1000, "queue_time": 0.2, "new_tokens": 0}, {}, (0.00225, None)),
        ("grok-4", {"num_sources_used": 3}, {}, (0.0045, "usage.num_sources_used")),
        ("gpt-4o-search-preview", {}, {}, (0.0035, "no rate for web_search")),
        ("gpt-4o", {}, {"tools": [{"type": "browse"}]}, (0.0035, "no count for the provider's tool browse")),
    ],
)
def test_a_chat_completion(model_server, model, usage, params, wanted):
    model_server.script = [completion(model, usage)]
    assert billed(OpenAIModel(model, base_url=model_server.url, params=params)) == wanted


@pytest.mark.parametrize(("said", "billed_tier"), [({}, "flex"), ({"service_tier": "default"}, "default")])
def test_the_tier_is_the_replys_or_else_the_requests(model_server, said, billed_tier):
    model_server.script = [completion("gpt-5", {}, **said)]
    model = OpenAIModel("gpt-5", base_url=model_server.url, params={"service_tier": "flex"})
    assert ask(model).service_tier == billed_tier


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("usage", "wanted"),
    [
        ({"server_tool_use": {"web_search_requests": 2, "web_fetch_requests": 1}}, (0.0275, None)),
        ({"speed": "fast", "service_tier": "standard", "inference_geo": "global"}, (0.015, None)),
        ({"inference_geo": "us"}, (0.0075, "no rate for the service tier on that date")),
        ({"server_tool_use": {"new_requests": 1}}, (0.0075, "usage.server_tool_use.new_requests")),
    ],
)
def test_a_reply_of_anthropics(model_server, streamed, usage, wanted):
    answer = claude_says("Hi", input_tokens=1000, output_tokens=100, **usage)
    answer.body["model"] = "claude-opus-5"
    model_server.script = [claude_stream(answer) if streamed else answer]
    url = claude(model_server).base_url
    assert billed(AnthropicModel("claude-opus-5", base_url=url, api_key="key", params={"stream": streamed})) == wanted


@pytest.mark.parametrize(
    ("usage", "usd", "calls", "reason"),
    [
        ({"new_tokens": 5}, 0.01, 3, "the limit of $0.01"),  # at $0.0035 per call
        ({"prompt_tokens_details": {"audio_tokens": 5}}, 5, 1, "a missing rate"),
    ],
)
@pytest.mark.parametrize("daily", [False, True])
def test_a_dollar_limit_counts_inexact_usage_and_stops_at_a_missing_rate(
    model_server, usage, usd, calls, reason, daily
):
    @tool
    def look(place: int) -> str:
        """Look around."""
        return f"nothing at {place}"

    def asking(place):
        reply, function = completion("gpt-4o", usage), {"name": "look", "arguments": f'{{"place": {place}}}'}
        reply.body["choices"][0]["message"]["tool_calls"] = [{"id": str(place), "function": function}]
        return reply

    model_server.script = [asking(place) for place in range(5)]
    limit = {"user_budget": Budget(usd=usd)} if daily else {"max_usd": usd}
    result = Agent("quick", instructions="Look.", model="gpt-4o", tools=[look], **limit).run("Hello", user="ann")
    assert (result.status, result.cost_usd, len(model_server.requests)) == ("stopped", None, calls)
    assert reason in result.reason
