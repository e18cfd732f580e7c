"""Recognizing, reading, writing and changing the requests of OpenAI's and Anthropic's protocols."""

import copy

import anthropic
import openai
import pytest

from checkrein.core.errors import CheckreinError
from checkrein.core.messages import ToolCall, assistant_message, tool_message
from checkrein.tracing.protocols import WireRequest, protocol_for, protocol_named
from support.model_server import Raw

CHAT, RESPONSES, EMBEDDINGS, MESSAGES = "openai-chat", "openai-responses", "openai-embeddings", "anthropic-messages"
AZURE = "https://shop.openai.azure.com/openai/deployments/{}/chat/completions?api-version=2024-10-21"
VERTEX = "https://aiplatform.googleapis.com/v1/projects/p/locations/global/publishers/anthropic/models/{}"
ASKS = {"model": "m", "messages": []}


@pytest.mark.parametrize(
    ("url", "body", "name"),
    [
        ("https://api.openai.com/v1/chat/completions", ASKS, CHAT),
        ("http://proxy:4000/team/a/chat/completions/", ASKS, CHAT),
        (AZURE.format("mini"), {"messages": []}, CHAT),
        (
            "https://shop.openai.azure.com/openai/responses?api-version=preview",
            {"model": "m", "input": "Hi"},
            RESPONSES,
        ),
        ("https://api.openai.com/v1/responses", {"prompt": {"id": "pmpt_1"}}, RESPONSES),
        ("http://localhost:11434/v1/embeddings", {"model": "m", "input": ["Hi"]}, EMBEDDINGS),
        ("https://gateway.example/anthropic/v1/messages?beta=true", ASKS, MESSAGES),
        (VERTEX.format("claude@1:streamRawPredict"), {"anthropic_version": "v", "messages": []}, MESSAGES),
        (VERTEX.format("count-tokens:rawPredict"), ASKS, None),
        ("https://api.anthropic.com/v1/messages/count_tokens", ASKS, None),
        ("https://api.openai.com/v1/responses/input_tokens", {"model": "m", "input": "Hi"}, None),
        ("https://sms.example/v1/messages", {"messages": [{"to": "555"}]}, None),
        ("https://surveys.example/forms/1/responses", {"input": "Yes"}, None),
        ("https://shop.example/login?next=/chat/completions", ASKS, None),
    ],
)
def test_a_model_call_is_told_from_other_traffic(url, body, name):
    assert getattr(protocol_for(url, body), "name", None) == name
    assert name is None or protocol_for(url).name == name


SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
IMAGE = "data:image/png;base64,AAAA"
NEUTRAL = WireRequest(
    "m",
    [
        {"role": "system", "content": "Be brief."},
        {
            "role": "user",
            "content": [{"type": "text", "text": "Rain?"}, {"type": "image_url", "image_url": {"url": IMAGE}}],
        },
        assistant_message("Checking.", [ToolCall("c1", "weather", '{"city":"Oslo"}')]),
        tool_message("c1", "Wet."),
        {"role": "user", "content": "Thanks."},
    ],
    [{"name": "weather", "description": "Look.", "parameters": SCHEMA}],
    {
        "max_tokens": 50,
        "reasoning_effort": "low",
        "parallel_tool_calls": False,
        "tool_choice": {"type": "function", "function": {"name": "weather"}},
    },
    output_schema=SCHEMA,
)


def send_chat(url):
    openai.OpenAI(base_url=url).chat.completions.create(
        model="m",
        messages=NEUTRAL.messages,
        tools=[{"type": "function", "function": NEUTRAL.tools[0]}],
        max_completion_tokens=50,
        reasoning_effort="low",
        parallel_tool_calls=False,
        tool_choice={"type": "function", "function": {"name": "weather"}},
        response_format={"type": "json_schema", "json_schema": {"name": "city", "schema": SCHEMA}},
    )


def send_responses(url):
    parts = [{"type": "input_text", "text": "Rain?"}, {"type": "input_image", "image_url": IMAGE}]
    openai.OpenAI(base_url=url).responses.create(
        model="m",
        instructions="Be brief.",
        input=[
            {"role": "user", "content": parts},
            {"role": "assistant", "content": "Checking."},
            {"type": "function_call", "call_id": "c1", "name": "weather", "arguments": '{"city":"Oslo"}'},
            {"type": "function_call_output", "call_id": "c1", "output": "Wet."},
            {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Thanks."}]},
        ],
        tools=[{"type": "function", "strict": True, **NEUTRAL.tools[0]}],
        max_output_tokens=50,
        reasoning={"effort": "low"},
        parallel_tool_calls=False,
        tool_choice={"type": "function", "name": "weather"},
        text={"format": {"type": "json_schema", "name": "city", "schema": SCHEMA}},
    )


def send_messages(url):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
    call = {"type": "tool_use", "id": "c1", "name": "weather", "input": {"city": "Oslo"}}
    result = {"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "text", "text": "Wet."}]}
    anthropic.Anthropic(base_url=url, api_key="key").messages.create(
        model="m",
        system=[{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
        messages=[
            {"role": "user", "content": [{"type": "text", "text": "Rain?"}, image]},
            {"role": "assistant", "content": [{"type": "text", "text": "Checking."}, call]},
            {"role": "user", "content": [result, {"type": "text", "text": "Thanks."}]},
        ],
        tools=[{"name": "weather", "description": "Look.", "input_schema": SCHEMA}],
        max_tokens=50,
        tool_choice={"type": "tool", "name": "weather", "disable_parallel_tool_use": True},
        output_config={"effort": "low", "format": {"type": "json_schema", "schema": SCHEMA}},
    )


@pytest.mark.parametrize(("name", "send"), [(CHAT, send_chat), (RESPONSES, send_responses), (MESSAGES, send_messages)])
def test_one_request_reads_the_same_from_each_sdk(model_server, name, send):
    model_server.script = [Raw(200, {})]
    send(model_server.url)
    (body,), protocol = model_server.requests, protocol_named(name)
    before = copy.deepcopy(body)
    assert protocol.read_request("", body) == NEUTRAL
    assert body == before
    written = protocol.read_request("", protocol.write_request(NEUTRAL))
    written.messages[1]["content"][1]["image_url"].pop("detail", None)  # the Responses API requires one
    assert written == NEUTRAL


def test_what_the_provider_stores_is_named():
    items = [{"type": "item_reference", "id": "msg_1"}, {"type": "function_call_output", "call_id": "c", "output": "1"}]
    body = {"model": "m", "input": items, "previous_response_id": "resp_1", "conversation": {"id": "conv_1"}}
    request = protocol_named(RESPONSES).read_request("", body)
    assert request.state == {"previous_response_id": "resp_1", "conversation": "conv_1", "item_reference": "msg_1"}
    assert (request.messages, request.params) == ([tool_message("c", "1")], {})


@pytest.mark.parametrize(
    ("given", "texts"), [("Hi", ["Hi"]), (["a", "b"], ["a", "b"]), ([1, 2], ["[1,2]"]), ([[1], [2]], ["[1]", "[2]"])]
)
def test_each_input_of_embeddings_is_a_message(given, texts):
    request = protocol_named(EMBEDDINGS).read_request("", {"model": "m", "input": given})
    assert [message["content"] for message in request.messages] == texts


@pytest.mark.parametrize(
    ("url", "body", "changed"),
    [
        ("https://api.openai.com/v1/chat/completions", ASKS | {"model": "old"}, ASKS | {"model": "new"}),
        (AZURE, {"messages": []}, ASKS | {"model": "new"}),
        (VERTEX + ":rawPredict", *[{"anthropic_version": "v", "messages": []}] * 2),
    ],
)
def test_the_model_is_set_wherever_the_request_names_it(url, body, changed):
    protocol = protocol_for(url.format("old"), body)
    assert protocol.read_request(url.format("old"), body).model == "old"
    assert protocol.with_model(url.format("old"), body, "new") == (url.format("new"), changed)


@pytest.mark.parametrize(
    ("name", "body", "param", "value", "changed"),
    [
        (CHAT, {}, "max_tokens", 9, {"max_tokens": 9}),
        (CHAT, {"max_completion_tokens": 1}, "max_tokens", 9, {"max_completion_tokens": 9}),
        (CHAT, {"max_tokens": 1}, "max_completion_tokens", 9, {"max_completion_tokens": 9}),
        (CHAT, {"temperature": 1}, "temperature", None, {}),
        (CHAT, {"temperature": 1}, "temperature", 0, {"temperature": 0}),
        (RESPONSES, {}, "max_tokens", 9, {"max_output_tokens": 9}),
        (RESPONSES, {"reasoning": {"a": 1}}, "reasoning_effort", "low", {"reasoning": {"a": 1, "effort": "low"}}),
        (RESPONSES, {"reasoning": {"effort": "low"}}, "reasoning.effort", None, {}),
        (RESPONSES, {}, "response_format", {"type": "json_object"}, {"text": {"format": {"type": "json_object"}}}),
        (MESSAGES, {}, "stop", "END", {"stop_sequences": ["END"]}),
        (MESSAGES, {}, "tool_choice", "required", {"tool_choice": {"type": "any"}}),
        (MESSAGES, {}, "reasoning_effort", "low", {"output_config": {"effort": "low"}}),
    ],
)
def test_a_parameter_is_set_under_the_protocols_own_name(name, body, param, value, changed):
    before = copy.deepcopy(body)
    assert protocol_named(name).with_param("http://localhost/", body, param, value) == changed
    assert body == before


def test_openai_itself_gets_the_token_limit_that_its_reasoning_models_take():
    url = "https://api.openai.com/v1/chat/completions"
    assert protocol_for(url).with_param(url, {"max_tokens": 1}, "max_tokens", 9) == {"max_completion_tokens": 9}


@pytest.mark.parametrize("name", [RESPONSES, MESSAGES])
def test_a_parameter_that_the_protocol_lacks_is_refused(name):
    with pytest.raises(CheckreinError, match=f"{name} has no parameter seed"):
        protocol_named(name).with_param("", {}, "seed", 1)
