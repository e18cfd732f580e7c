"""What each provider is sent."""

import copy
from typing import Any, Literal

import pytest
from pydantic import BaseModel, RootModel

from checkrein.core.messages import ToolCall, assistant_message, tool_message
from checkrein.harness import Agent, tool
from support.model_server import ModelServer, Raw, calls, events, failure
from support.providers import HELLO, REFUND, ask, claude, claude_events, claude_says, gpt

SYSTEM = {"role": "system", "content": "Be brief."}
THOUGHT = {"type": "thinking", "thinking": "A private thought", "signature": "signed"}
USE = {"type": "tool_use", "id": "toolu_1", "name": "refund", "input": {"order": "7"}}


class Item(BaseModel):
    size: Literal["small", "large"]
    note: str | None


class Order(BaseModel):
    items: list[Item]


class WithDefault(BaseModel):
    count: int = 1


class WithDict(BaseModel):
    counts: dict[str, int]


class WithAny(BaseModel):
    value: Any


class Tree(BaseModel):
    children: list["Tree"]


@pytest.fixture
def sent(model_server):
    """The body that a request becomes."""

    def send(model, messages=HELLO, options=None, **fields):
        model_server.script = [claude_says("ok") if model is claude else "ok"]
        before = copy.deepcopy((messages, fields))
        ask(model(model_server, **options or {}), messages, **fields)
        assert (messages, fields) == before
        return model_server.requests[-1]

    return send


def text(words):
    return {"type": "text", "text": words}


def test_openai_is_sent_only_what_was_asked(sent, model_server):
    odd = [{"role": "user", "content": "a name that is not UTF-8: \udcff"}]
    body = sent(gpt, odd, {"params": {"seed": 2}}, params={"seed": 1, "min_p": 0.1})
    assert body == {"model": "gpt-4o-mini", "messages": odd, "seed": 2, "min_p": 0.1}
    headers = model_server.headers[-1]
    assert (headers["Authorization"], headers["Content-Type"]) == ("Bearer test-key", "application/json")


@pytest.mark.parametrize(
    ("model", "choice", "written"),
    [
        (gpt, None, None),
        (gpt, "required", "required"),
        (gpt, "refund", {"type": "function", "function": {"name": "refund"}}),
        (claude, None, None),
        (claude, "required", {"type": "any"}),
        (claude, "refund", {"type": "tool", "name": "refund"}),
    ],
)
def test_forced_tool_choice(sent, model, choice, written):
    assert sent(model, tools=[REFUND], tool_choice=choice).get("tool_choice") == written


def test_a_closed_schema_is_enforced_by_both(sent):
    schema = Order.model_json_schema()
    described = sent(gpt, output_schema=schema)["response_format"]["json_schema"]
    config = sent(claude, output_schema=schema, params={"output_config": {"effort": "low"}})["output_config"]
    assert (described["strict"], config["effort"]) == (True, "low")
    for written in (described["schema"], config["format"]["schema"]):
        assert written["additionalProperties"] is written["$defs"]["Item"]["additionalProperties"] is False
        assert written["$defs"]["Item"]["properties"]["size"]["enum"] == ["small", "large"]


@pytest.mark.parametrize("answer", [WithDefault, WithDict, WithAny])
def test_openai_is_given_other_schemas_unchanged(sent, answer):
    schema = answer.model_json_schema()
    described = sent(gpt, output_schema=schema)["response_format"]["json_schema"]
    assert described == {"name": "answer", "schema": schema, "strict": False}


@pytest.mark.parametrize(
    ("model", "answer"), [(claude, WithDict), (claude, WithAny), (claude, Tree), (gpt, RootModel[list[int]])]
)
def test_a_schema_that_the_api_cannot_take_is_requested_in_the_prompt(sent, model, answer):
    body = sent(model, output_schema=answer.model_json_schema())
    assert not body.keys() & {"output_config", "response_format"}
    assert answer.__name__ in (body["system"][-1]["text"] if model is claude else body["messages"][0]["content"])


def test_a_conversation_in_anthropics_form(sent, model_server):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    asked = [ToolCall("functions.refund:0", "refund", '{"order": "7"}'), ToolCall("b", "refund", '{"ord')]
    messages = [
        SYSTEM,
        {"role": "user", "content": [text("Refund these"), image]},
        assistant_message(" ", asked),
        tool_message("functions.refund:0", "caf\udce9"),
        tool_message("b", "Error: not JSON"),
        {"role": "system", "content": "Stop repeating."},
        assistant_message(""),
        *HELLO,
    ]
    picture = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
    assert sent(claude, messages, {"cache": None}, tools=[REFUND]) == {
        "model": "claude-sonnet-4-5",
        "max_tokens": 8192,
        "system": [text("Be brief.")],
        "tools": [{"name": "refund", "description": "Refund an order.", "input_schema": REFUND.parameters}],
        "messages": [
            {"role": "user", "content": [text("Refund these"), picture]},
            {"role": "assistant", "content": [USE | {"id": "functions_refund_0"}, USE | {"id": "b", "input": {}}]},
            {
                "role": "user",
                "content": [
                    {"type": "tool_result", "tool_use_id": "functions_refund_0", "content": "caf?"},
                    {"type": "tool_result", "tool_use_id": "b", "content": "Error: not JSON", "is_error": True},
                    text("Stop repeating."),
                    text("Hello"),
                ],
            },
        ],
    }
    assert model_server.headers[-1]["Authorization"] == "Bearer test-key"


@pytest.mark.parametrize(("options", "lifetime"), [({}, "5m"), ({"cache": "1h"}, "1h")])
def test_the_system_prompt_and_the_conversation_are_cached(sent, options, lifetime):
    body = sent(claude, [SYSTEM, *HELLO], options)
    assert body["cache_control"] == body["system"][0]["cache_control"] == {"type": "ephemeral", "ttl": lifetime}


def test_parameters_written_for_openai_suit_anthropic(sent, caplog):
    params = {"max_completion_tokens": 50, "stop": "END", "logit_bias": {"1": 5}, "parallel_tool_calls": False}
    body = sent(claude, tools=[REFUND], params=params)
    assert (body["max_tokens"], body["stop_sequences"]) == (50, ["END"])
    assert body["tool_choice"] == {"type": "auto", "disable_parallel_tool_use": True}
    assert not body.keys() & params.keys()
    assert "refuses the parameter logit_bias" in caplog.text


def test_thinking_leaves_room_for_the_answer_and_a_long_reply_is_streamed(model_server):
    model_server.script = [Raw(200, events(*claude_events("ok")))]
    thinking = {"type": "enabled", "budget_tokens": 30_000}
    assert ask(claude(model_server, params={"thinking": thinking})).message["content"] == "ok"
    body = model_server.requests[-1]
    assert (body["thinking"], body["max_tokens"], body["stream"]) == (thinking, 38_192, True)


def test_thinking_goes_back_to_anthropic_and_to_no_one_else(sent, model_server):
    blocks = [THOUGHT, text("One moment."), {"type": "redacted_thinking", "data": "sealed"}, USE]
    model_server.script = [claude_says(*blocks, stop_reason="tool_use")]
    message = ask(claude(model_server)).message
    messages = [*HELLO, message, tool_message("toolu_1", "done")]
    assert sent(claude, messages)["messages"][1]["content"] == blocks
    plain = assistant_message("One moment.", [ToolCall("toolu_1", "refund", '{"order":"7"}')])
    assert sent(gpt, messages)["messages"][1] == plain

    message["content"] = "Edited."
    assert sent(claude, messages)["messages"][1]["content"] == [THOUGHT, blocks[2], text("Edited."), USE]


def test_a_chat_servers_reasoning_goes_back_to_that_server_alone(sent, model_server):
    said = calls(("refund", {})) | {"reasoning_content": "A private thought"}
    said["tool_calls"][0]["extra_content"] = {"signature": "private"}
    model_server.script = [said]
    messages = [*HELLO, ask(gpt(model_server)).message]
    assert sent(gpt, messages)["messages"][1] == said
    assert "private" not in str(sent(claude, messages))
    with ModelServer() as other:
        ask(gpt(other), messages)
    assert "private" not in str(other.requests)


def test_a_tool_call_cut_by_the_token_limit_never_runs(model_server):
    refunded = []

    @tool
    def refund(order: str, amount: float | None = None) -> None:
        """Refund an order, by default in full."""
        refunded.append(order)

    model_server.script = [claude_says(USE, stop_reason="max_tokens"), claude_says(USE), claude_says("Done")]
    Agent("support", instructions="Help.", model=claude(model_server), tools=[refund]).run("Refund half of 7")
    assert model_server.requests[1]["messages"][-1]["content"][0]["is_error"]
    assert refunded == ["7"]


def test_an_agent_falls_back_from_anthropic_to_openai_in_mid_task(model_server):
    @tool
    def refund(order: str) -> str:
        """Refund an order."""
        return "done"

    thinker = claude(model_server, params={"thinking": {"type": "adaptive"}})
    agent = Agent(
        "support", instructions="Help.", model=thinker, fallback_models=["gpt-4o-mini"], tools=[refund], output=Item
    )
    spent, answer = failure(402), '{"size": "small", "note": null}'
    model_server.script = [claude_says(THOUGHT, USE, stop_reason="tool_use"), spent, answer]
    assert agent.run("Refund order 7").output == Item(size="small", note=None)
    _, to_anthropic, to_openai = model_server.requests
    assert to_anthropic["messages"][1]["content"] == [THOUGHT, USE]
    assert to_openai["messages"][-1] == tool_message("toolu_1", "done")
    assert "think" not in str(to_openai)
