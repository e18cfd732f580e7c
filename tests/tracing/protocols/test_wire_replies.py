"""Replies, streams and errors of OpenAI's and Anthropic's protocols, checked against the providers' own SDKs."""

import copy
import json

import anthropic
import openai
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response
from pydantic import TypeAdapter

from checkrein.core.messages import ToolCall, assistant_message, tool_calls
from checkrein.core.usage import Usage
from checkrein.tracing.protocols import WireFault, WireReply, WireRequest, protocol_named
from support.model_server import Raw, chunk, events
from support.providers import HELLO, claude_events

CHAT, RESPONSES, EMBEDDINGS, MESSAGES = map(
    protocol_named, ("openai-chat", "openai-responses", "openai-embeddings", "anthropic-messages")
)
ASKED = WireRequest("m", HELLO, stream=True, body={"stream_options": {"include_usage": True}})
CALL = ToolCall("c1", "weather", '{"city":"Oslo"}')
SOURCE = {"url": "https://example.com", "title": "Weather"}
SPAN = SOURCE | {"start_index": 0, "end_index": 4}
TOKEN = {"token": "Rain", "logprob": -0.5, "bytes": [82], "top_logprobs": []}

COMPLETION = {
    **{"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": "m", "service_tier": "flex"},
    "choices": [
        {
            "index": 0,
            "finish_reason": "tool_calls",
            "logprobs": {"content": [TOKEN]},
            "message": assistant_message("Rain ☔", [CALL, ToolCall("c2", "clock", "{}")])
            | {
                "annotations": [{"type": "url_citation", "url_citation": SPAN}],
                "reasoning_content": "Hmm.",
                "reasoning_details": [
                    {"type": "reasoning.text", "text": "Hmm.", "signature": "signed", "index": 0},
                    {"type": "reasoning.encrypted", "data": "sealed", "index": 1},
                ],
            },
        },
        {"index": 1, "finish_reason": "stop", "message": assistant_message("Sun.")},
    ],
    "usage": {
        **{"prompt_tokens": 30, "completion_tokens": 9, "total_tokens": 39},
        "prompt_tokens_details": {"cached_tokens": 20},
        "completion_tokens_details": {"reasoning_tokens": 4},
    },
}
RESPONSE = {
    **{"id": "resp_1", "object": "response", "created_at": 1, "model": "m", "status": "completed"},
    **{"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "service_tier": "flex"},
    "output": [
        {
            "type": "reasoning",
            "id": "rs",
            "summary": [{"type": "summary_text", "text": "Hmm."}],
            "encrypted_content": "x",
        },
        {"type": "web_search_call", "id": "ws", "status": "completed", "action": {"type": "search", "query": "rain"}},
        {"type": "web_search_call", "id": "ws2", "status": "completed", "action": {"type": "open_page"}},
        {
            **{"type": "message", "id": "msg", "role": "assistant", "status": "completed", "phase": "commentary"},
            "content": [{"type": "output_text", "text": "Rain ☔", "annotations": [SPAN | {"type": "url_citation"}]}],
        },
        {"type": "function_call", "id": "fc", "call_id": "c1", "name": "weather", "arguments": CALL.arguments},
    ],
    "usage": {
        **{"input_tokens": 30, "output_tokens": 9, "total_tokens": 39},
        "input_tokens_details": {"cached_tokens": 20, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 4},
    },
}
CITATION = SOURCE | {"type": "web_search_result_location", "cited_text": "Rain", "encrypted_index": "x"}
MESSAGE = {
    **{"id": "msg_1", "type": "message", "role": "assistant", "model": "m"},
    **{"stop_reason": "tool_use", "stop_sequence": None},
    "content": [
        {"type": "thinking", "thinking": "Hmm.", "signature": "signed"},
        {"type": "redacted_thinking", "data": "sealed"},
        {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "rain"}},
        {"type": "web_search_tool_result", "tool_use_id": "s1", "content": []},
        {"type": "text", "text": "Rain", "citations": [CITATION]},
        {"type": "text", "text": " ☔"},
        {"type": "tool_use", "id": "c1", "name": "weather", "input": {"city": "Oslo"}},
    ],
    "usage": {
        **{"input_tokens": 10, "cache_read_input_tokens": 20, "output_tokens": 9, "service_tier": "priority"},
        "output_tokens_details": {"thinking_tokens": 4},
        "server_tool_use": {"web_search_requests": 1, "web_fetch_requests": 0},
    },
}
BODIES = {CHAT: COMPLETION, RESPONSES: RESPONSE, MESSAGES: MESSAGE}
each_protocol = pytest.mark.parametrize("protocol", BODIES, ids=lambda protocol: protocol.name)


def streamed_by_sdk(protocol, server):
    """Return the final reply that the SDK's own stream helper builds, and the text that it reported on the way."""
    if protocol is MESSAGES:
        client = anthropic.Anthropic(base_url=server.url, api_key="key", max_retries=0)
        with client.messages.stream(model="m", max_tokens=9, messages=HELLO) as stream:
            text = "".join(stream.text_stream)
            return stream.get_final_message(), text
    client = openai.OpenAI(max_retries=0)
    if protocol is RESPONSES:
        with client.responses.stream(model="m", input="Hi") as stream:
            text = "".join(event.delta for event in stream if event.type == "response.output_text.delta")
            return stream.get_final_response(), text
    with client.chat.completions.stream(model="m", messages=HELLO) as stream:
        text = next(event.delta for event in stream if event.type == "content.delta")
        return stream.get_final_completion(), text


def stream_of(protocol, body, request=ASKED):
    return b"".join(protocol.write_stream(body, request))


def joined(protocol, data, size=1 << 20):
    reader = protocol.stream_reader(ASKED)
    for start in range(0, len(data), size):
        reader.feed(data[start : start + size])
    reader.feed(b"")
    return reader


def narrowed(found, wanted):
    """Return `found` without the fields that an SDK adds to those of `wanted`."""
    if isinstance(wanted, dict):
        return {key: narrowed(found.get(key), value) for key, value in wanted.items()}
    return [narrowed(*pair) for pair in zip(found, wanted, strict=True)] if isinstance(wanted, list) else found


@each_protocol
def test_the_sdk_rebuilds_a_whole_reply_from_its_stream(model_server, protocol):
    body = BODIES[protocol]
    model_server.script = [Raw(200, stream_of(protocol, body).decode())]
    final, text = streamed_by_sdk(protocol, model_server)
    assert (narrowed(final.to_dict(warnings=False), body), text) == (body, "Rain ☔")


def test_every_written_event_fits_the_sdks_types():

    for protocol, kind in (
        (CHAT, ChatCompletionChunk),
        (RESPONSES, openai.types.responses.ResponseStreamEvent),
        (MESSAGES, anthropic.types.RawMessageStreamEvent),
    ):
        written = protocol.stream_reader(ASKED).decode(stream_of(protocol, BODIES[protocol]))
        assert len(TypeAdapter(list[kind]).validate_python(written)) > 5


@each_protocol
@pytest.mark.parametrize(("size", "newline"), [(1, b"\n"), (1, b"\r\n"), (7, b"\r"), (1 << 20, b"\r\n")])
def test_a_stream_joins_into_its_body_wherever_it_is_cut(protocol, size, newline):
    body = copy.deepcopy(BODIES[protocol])
    reader = joined(protocol, (b": keep-alive\n\n" + stream_of(protocol, body)).replace(b"\n", newline), size)
    assert reader.body() == body == BODIES[protocol]
    assert (reader.finished, reader.has_output, reader.new_calls()[0], reader.new_calls()) == (True, True, CALL, [])


def test_an_event_may_span_lines_and_lack_its_final_newline():
    data = b'data: {"choices":\ndata: [{"delta": {"content": "\\ud83d"}, "finish_reason": "stop"}]}'
    assert CHAT.read_reply(joined(CHAT, data).body(), ASKED).message["content"] == "?"


@each_protocol
def test_a_reply_reads_the_same_in_each_protocol(protocol):
    reply = protocol.read_reply(BODIES[protocol], ASKED)
    assert (reply.message["content"], tool_calls(reply.message)[0], reply.finish_reason) == (
        "Rain ☔",
        CALL,
        "tool_calls",
    )
    usage = reply.usage
    assert (usage.input_tokens, usage.cache_read_tokens, usage.output_tokens, usage.reasoning_tokens) == (30, 20, 9, 4)
    assert (usage.web_searches, usage.inexact) == (None if protocol is CHAT else 1, None)
    assert (reply.model, reply.service_tier) == ("m", "priority" if protocol is MESSAGES else "flex")


@pytest.mark.parametrize(("protocol", "content"), [(RESPONSES, "output"), (MESSAGES, "content")])
def test_a_reply_written_in_its_own_protocol_keeps_its_reasoning_and_citations(protocol, content):
    reply = protocol.read_reply(BODIES[protocol], ASKED)
    assert protocol.write_reply(reply, ASKED)[content] == BODIES[protocol][content]
    edited = protocol.write_reply(WireReply(reply.message | {"content": "Sun."}), ASKED)
    assert "Rain" not in json.dumps(edited) and protocol.read_reply(edited, ASKED).message["content"] == "Sun."


@each_protocol
@pytest.mark.parametrize("source", [RESPONSES, MESSAGES], ids=["from responses", "from anthropic"])
def test_a_reply_can_be_written_in_another_protocol(model_server, source, protocol):
    body = protocol.write_reply(source.read_reply(BODIES[source], ASKED), ASKED)
    {CHAT: ChatCompletion, RESPONSES: Response, MESSAGES: anthropic.types.Message}[protocol].model_validate(body)
    assert source is protocol or "Hmm." not in json.dumps(body)
    model_server.script = [Raw(200, stream_of(protocol, body).decode())]
    reply = protocol.read_reply(streamed_by_sdk(protocol, model_server)[0].to_dict(warnings=False), ASKED)
    assert (reply.message["content"], tool_calls(reply.message), reply.finish_reason) == (
        "Rain ☔",
        [CALL],
        "tool_calls",
    )
    assert (reply.usage.input_tokens, reply.usage.cache_read_tokens, reply.usage.output_tokens) == (30, 20, 9)


@each_protocol
@pytest.mark.parametrize("reason", ["stop", "length", "content_filter"])
def test_why_a_reply_ended_survives_writing(protocol, reason):
    body = protocol.write_reply(WireReply(assistant_message("Rain"), finish_reason=reason), ASKED)
    assert protocol.read_reply(joined(protocol, stream_of(protocol, body)).body(), ASKED).finish_reason == reason


def test_a_client_that_did_not_ask_for_usage_gets_a_choice_in_every_chunk():
    data = stream_of(CHAT, COMPLETION, WireRequest("m"))
    assert all(event["choices"] for event in CHAT.stream_reader(ASKED).decode(data))
    assert joined(CHAT, data).body() == COMPLETION


def test_a_call_to_a_custom_tool_is_read_in_a_reply_and_in_a_request():
    said = {"role": "assistant", "tool_calls": [{"id": "c", "type": "custom", "custom": {"name": "sh", "input": "ls"}}]}
    item = {"type": "custom_tool_call", "call_id": "c", "name": "sh", "input": "ls"}
    for message in (
        CHAT.read_reply({"choices": [{"message": said}]}, ASKED).message,
        *CHAT.read_request("", {"messages": [said]}).messages,
        RESPONSES.read_reply({"output": [item]}, ASKED).message,
        *RESPONSES.read_request("", {"input": [item]}).messages,
    ):
        assert tool_calls(message) == [ToolCall("c", "sh", "ls")]


def test_chat_deltas_are_joined():
    pieces = [chunk(role="assistant", reasoning=word, content="") for word in ("Let ", "me.")]
    pieces += [chunk(content=word) for word in ("It ", "rains.")]
    message = joined(CHAT, events(*pieces, chunk("stop")).encode()).body()["choices"][0]["message"]
    assert message == {"role": "assistant", "content": "It rains.", "reasoning": "Let me."}


@each_protocol
def test_a_stream_that_is_abandoned_keeps_its_text_and_has_no_output_count(protocol):
    written = list(protocol.write_stream(protocol.write_reply(WireReply(assistant_message("Rain")), ASKED), ASKED))
    first_text = next(index for index, event in enumerate(written) if b"Rain" in event)
    reader = joined(protocol, b"".join(written[: first_text + 1]))
    reply = protocol.read_reply(reader.body(), ASKED)
    assert (reader.finished, reply.message["content"], reply.usage.output_tokens) == (False, "Rain", None)


@pytest.mark.parametrize("incomplete", [False, True])
def test_a_tool_input_that_was_cut_off_is_not_completed(incomplete):
    start, *_, stop = claude_events()
    sent = [
        start,
        {"type": "content_block_start", "index": 0, "content_block": MESSAGE["content"][-1] | {"input": {}}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "input_json_delta", "partial_json": '{"ci'}},
        {"type": "content_block_stop", "index": 0} | ({"incomplete": True} if incomplete else {}),
        {"type": "message_delta", "delta": {"stop_reason": "max_tokens"}, "usage": {"output_tokens": 5}},
        stop,
    ]
    body = joined(MESSAGES, events(*sent).encode()).body()
    assert tool_calls(MESSAGES.read_reply(body, ASKED).message) == (
        [] if incomplete else [ToolCall("c1", "weather", '{"ci')]
    )
    assert MESSAGES.stream_reader(ASKED).decode(stream_of(MESSAGES, body))[1:4] == sent[1:4]


@pytest.mark.parametrize(
    ("change", "inexact"),
    [
        ({"total_tokens": 50}, "usage.total_tokens is not the sum of its parts"),
        ({"new_tokens": 3}, "usage.new_tokens"),
        ({"input_tokens_details": {"cache_write_tokens_details": {"ttl_30m_tokens": 3, "ttl_12h_tokens": 0}}}, None),
    ],
)
def test_a_responses_count_that_is_not_understood_is_inexact(change, inexact):
    assert RESPONSES.read_reply(RESPONSE | {"usage": RESPONSE["usage"] | change}, ASKED).usage.inexact == inexact


def test_a_responses_tool_with_an_unreported_fee_is_inexact():
    body = RESPONSE | {"output": [{"type": "code_interpreter_call"}, {"type": "file_search_call"}]}
    usage = RESPONSES.read_reply(body, ASKED).usage
    assert (usage.inexact, usage.file_searches) == ("no count for the provider's tool code_interpreter", 1)


@each_protocol
def test_the_sdk_raises_a_written_error(model_server, protocol):
    fault = WireFault("Slow down.", "rate_limit_error", 429)
    headers, body = protocol.write_error(fault)
    model_server.script = [Raw(429, body, headers)]
    with pytest.raises((anthropic if protocol is MESSAGES else openai).RateLimitError, match="Slow down"):
        streamed_by_sdk(protocol, model_server)
    assert protocol.read_error(429, body) == fault
    assert protocol.read_error(502, "Bad gateway") == WireFault("Bad gateway", None, 502)
    assert protocol.read_error(200, BODIES[protocol]) is None


@each_protocol
def test_an_error_inside_a_stream_is_found_and_streamed_again(protocol):
    opening = next(protocol.write_stream(BODIES[protocol], ASKED))
    error = {"code": "server_error", "message": "Not now."}
    event = {"type": "error"} | (error if protocol is RESPONSES else {"error": error})
    body = joined(protocol, opening + events(event).encode()).body()
    for each in (body, joined(protocol, stream_of(protocol, body)).body()):
        assert protocol.read_error(200, each) == WireFault("Not now.", "server_error")


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}])
@pytest.mark.parametrize("recorded", [[0.5, -2.0], "AAAAPwAAAMA="])
def test_embeddings_are_written_in_the_encoding_that_was_asked_for(model_server, options, recorded):
    given = {"data": [{"index": 0, "embedding": recorded}], "usage": {"prompt_tokens": 3, "total_tokens": 3}}
    reply = EMBEDDINGS.read_reply(given, WireRequest("m"))
    model_server.respond = lambda body: Raw(200, EMBEDDINGS.write_reply(reply, EMBEDDINGS.read_request("", body)))
    answer = openai.OpenAI().embeddings.create(model="m", input="Hi", **options)
    assert (answer.data[0].embedding, answer.usage.prompt_tokens, reply.usage) == ([0.5, -2.0], 3, Usage(3, 0))
