"""Gemini's protocols, against what google-genai sends and what it parses."""

import json

import pytest

from checkrein.core.messages import ToolCall, assistant_message, tool_calls
from checkrein.core.usage import Usage
from checkrein.tracing.protocols import WireFault, WireReply, protocol_for
from support import frameworks
from support.cloud_server import Canned, CloudServer, gemini_chunk, gemini_says, gemini_stream, joined, served

URL = "https://host/v1beta/models/gemini-3.8-flash:"
HELLO = [{"role": "user", "parts": [{"text": "Hello"}]}]
THOUGHT = {"text": "Let me see.", "thought": True}
CALL = {"functionCall": {"name": "refund", "args": {"order": "7"}}}
SIGNED = CALL | {"thoughtSignature": "c2lnbmVk"}

CLIENT = """
import json, sys
from google import genai
from google.genai import errors, types
from google.oauth2.credentials import Credentials

def refund(order: str) -> str:
    "Refund an order."
    return f"Refunded {order}."

options, model, seen = {"base_url": sys.argv[1]}, "gemini-3.8-flash", []
vertex = {"vertexai": True, "project": "shop", "location": "global", "credentials": Credentials("test-token")}
for client in (genai.Client(api_key="test-key", http_options=options), genai.Client(**vertex, http_options=options)):
    config = types.GenerateContentConfig(
        system_instruction="Be brief.", tools=[refund], max_output_tokens=9, thinking_config={"thinking_level": "LOW"}
    )
    reply = client.models.generate_content(model=model, contents="Hello", config=config)
    chunks = list(client.models.generate_content_stream(model=model, contents="Hello"))
    parts = [part.model_dump(mode="json", exclude_none=True, by_alias=True) for chunk in chunks for part in chunk.parts]
    failures = []
    for _ in range(2):
        try:
            list(client.models.generate_content_stream(model=model, contents="Hello"))
        except errors.APIError as error:
            failures.append([error.code, error.status, error.message])
    vectors = client.models.embed_content(model="gemini-embedding-001", contents=["Hello"]).embeddings
    usage = reply.usage_metadata.model_dump(exclude_none=True)
    seen.append([reply.text, usage, parts, failures, vectors[0].values])
print(json.dumps(seen))
"""


def parsed(action="generateContent", **body):
    body = {"contents": HELLO} | body
    protocol = protocol_for(URL + action, body)
    return protocol, protocol.read_request(URL + action, body)


@pytest.mark.slow
def test_google_genai_is_understood_and_parses_what_is_written_at_both_hosts():
    seen = []

    def answering(answer):
        def respond(received):
            protocol = protocol_for(received.url, received.body)
            seen.append((protocol, request := protocol.read_request(received.url, received.body)))
            if isinstance(answer, WireFault):
                return Canned(protocol.write_error(answer)[1], answer.status)
            body = protocol.write_reply(answer, request) if isinstance(answer, WireReply) else answer
            return served(protocol, request, body)

        return respond

    answers = [
        gemini_says(SIGNED),
        WireReply(assistant_message("Done."), Usage(100, 30, cache_read_tokens=60, reasoning_tokens=20)),
        gemini_says(THOUGHT, "Hi", SIGNED),
        WireFault("Slow down.", status=429),
        gemini_chunk("Hi") | {"error": {"code": 503, "status": "UNAVAILABLE", "message": "Busy."}},
        WireReply(assistant_message(None), Usage(3, 0), embeddings=[[0.5]]),
    ]
    with CloudServer() as server:
        server.script = list(map(answering, answers * 2))
        printed = json.loads(frameworks.run("google-genai", "-c", CLIENT, server.url).stdout)
    counts = {"prompt": 100, "cached_content": 60, "candidates": 10, "thoughts": 20, "total": 130}
    usage = {f"{name}_token_count": count for name, count in counts.items()}
    failures = [[429, "RESOURCE_EXHAUSTED", "Slow down."], [503, "UNAVAILABLE", "Busy."]]
    assert printed == [["Done.", usage, [THOUGHT, {"text": "Hi"}, SIGNED], failures, [0.5]]] * 2
    for (protocol, request), provider in zip(seen[1::6], ("gcp.gemini", "gcp.vertex_ai"), strict=True):
        assert (protocol.provider, request.model) == (provider, "gemini-3.8-flash")
        assert request.params == {"max_tokens": 9, "reasoning_effort": "low"}
        assert request.tools[0]["parameters"]["properties"]["order"]["type"] == "string"
        system, _, called, result = request.messages
        assert (system["content"], called["gemini_parts"]) == ("Be brief.", [SIGNED])
        assert (result["tool_call_id"], result["content"]) == (tool_calls(called)[0].id, '{"result":"Refunded 7."}')
    assert [request.messages for _, request in seen[5::6]] == [[{"role": "user", "content": "Hello"}]] * 2


def test_snake_case_is_read_and_a_parameter_replaces_it():
    protocol, request = parsed(
        system_instruction={"parts": {"text": "Be brief."}},
        generation_config={"max_output_tokens": 9, "thinking_config": {"thinking_budget": 100}},
        tools=[{"function_declarations": [{"name": "f", "parameters": {"type": "OBJECT", "properties": {"a_b": {}}}}]}],
        tool_config={"function_calling_config": {"mode": "ANY"}},
        cached_content="cachedContents/1",
    )
    assert request.params == {"max_tokens": 9, "thinking_budget": 100, "tool_choice": "required"}
    assert request.tools[0]["parameters"] == {"type": "object", "properties": {"a_b": {}}}
    assert (request.messages[0]["content"], request.state) == ("Be brief.", {"cachedContent": "cachedContents/1"})
    assert protocol.read_request(request.url, protocol.write_request(request)) == request
    body = protocol.with_param(URL, protocol.with_param(URL, request.body, "max_tokens", 3), "reasoning_effort", "low")
    assert body["generationConfig"] == {"maxOutputTokens": 3, "thinkingConfig": {"thinkingLevel": "LOW"}}
    assert "generation_config" not in body
    url, _ = protocol.with_model(URL + "streamGenerateContent?alt=sse", body, "gemini-x")
    assert url == "https://host/v1beta/models/gemini-x:streamGenerateContent?alt=sse"


def test_calls_without_ids_get_the_same_ones_in_a_reply_and_in_later_requests():
    results = {"role": "user", "parts": [{"functionResponse": {"name": "refund", "response": {"output": "ok"}}}] * 2}
    turns = [{"role": "model", "parts": [SIGNED, CALL]}, results]
    protocol, request = parsed(contents=HELLO + turns)
    reply = protocol.read_reply(gemini_says(SIGNED, CALL), request)
    _, later = parsed(contents=HELLO + turns * 2)
    assert later.messages[4] == reply.message
    ids = [call.id for message in later.messages for call in tool_calls(message)]
    assert len(set(ids)) == 4
    assert [message["tool_call_id"] for message in later.messages if message["role"] == "tool"] == ids
    assert protocol.write_request(later) == later.body


@pytest.mark.parametrize("action", ["streamGenerateContent?alt=sse", "streamGenerateContent"])
def test_a_stream_is_joined_with_each_signature_on_its_part_and_the_last_usage(action):
    last = {"text": "", "thoughtSignature": "ZW5k"}
    chunks = [
        gemini_chunk(THOUGHT) | {"usageMetadata": {"promptTokenCount": 10, "totalTokenCount": 10}},
        *(gemini_chunk("Olá {"), gemini_chunk("!}"), gemini_chunk(SIGNED), gemini_says(last)),
        {"usageMetadata": {"trafficType": "ON_DEMAND"}},
    ]
    content = gemini_stream(*chunks).body if "sse" in action else json.dumps(chunks, ensure_ascii=False).encode()
    protocol, request = parsed(action)
    reader = joined(protocol, request, content)
    assert reader.finished
    assert reader.body() == gemini_says(THOUGHT, "Olá {!}", SIGNED, last)
    reply = protocol.read_reply(reader.body(), request)
    assert (reply.message["content"], reply.finish_reason, reply.usage) == ("Olá {!}", "tool_calls", Usage(10, 5))
    assert reader.new_calls() == tool_calls(reply.message)
    assert joined(protocol, request, served(protocol, request, reader.body()).body).body() == reader.body()


def test_arguments_that_vertex_streams_in_pieces_are_joined():
    pieces = [("$.order", "stringValue", "10"), ("$.order", "stringValue", "42"), ("$.items[0].n", "numberValue", 2)]
    chunks = [
        gemini_chunk(
            {"functionCall": {"name": "refund", "id": "c1", "willContinue": True}, "thoughtSignature": "cw=="}
        ),
        *(
            gemini_chunk({"functionCall": {"partialArgs": [{"jsonPath": path, kind: value}], "willContinue": True}})
            for path, kind, value in pieces
        ),
        gemini_says({"functionCall": {}}),
    ]
    reader = joined(*parsed("streamGenerateContent?alt=sse"), gemini_stream(*chunks).body)
    assert reader.new_calls() == [ToolCall("c1", "refund", '{"order":"1042","items":[{"n":2}]}')]
    assert [part["thoughtSignature"] for part in reader.body()["candidates"][0]["content"]["parts"]] == ["cw=="]


def test_an_error_that_follows_a_stream_as_plain_json_is_found():
    error = json.dumps({"error": {"code": 503, "status": "UNAVAILABLE", "message": "Busy."}}, indent=2).encode()
    protocol, request = parsed("streamGenerateContent?alt=sse")
    reader = joined(protocol, request, gemini_stream(gemini_chunk("Hi"), then=error).body)
    assert not reader.finished
    assert protocol.read_error(200, reader.body()) == WireFault("Busy.", "UNAVAILABLE", 503)


@pytest.mark.parametrize(
    ("counts", "wanted"),
    [
        ({}, Usage()),
        ({"prompt": 10}, Usage(10)),
        ({"prompt": 10, "total": 10}, Usage(10, 0)),
        ({"prompt": 10, "thoughts": 4, "total": 14}, Usage(10, 4, reasoning_tokens=4)),
        (
            {"prompt": 100, "toolUsePrompt": 20, "cachedContent": 60, "candidates": 5, "thoughts": 30, "total": 155},
            Usage(120, 35, cache_read_tokens=60, reasoning_tokens=30),
        ),
        ({"prompt": 10, "total": 15}, Usage(10, inexact="usage.totalTokenCount is not the sum of its parts")),
        ({"prompt": 10, "candidates": 5, "novel": 2}, Usage(10, 5, inexact="usage.novelTokenCount")),
    ],
)
def test_usage_includes_tool_prompts_and_thoughts_and_an_absent_count_is_unknown(counts, wanted):
    protocol, request = parsed()
    usage = {f"{name}TokenCount": count for name, count in counts.items()}
    assert protocol.read_reply(gemini_says("Hi") | {"usageMetadata": usage}, request).usage == wanted


@pytest.mark.parametrize(("model", "searches"), [("gemini-3.8-flash", 2), ("gemini-2.5-flash", 1)])
def test_audio_searches_and_the_tier_are_read(model, searches):
    audio = [{"modality": "AUDIO", "tokenCount": 6}, {"modality": "TEXT", "tokenCount": 4}]
    body = gemini_says("Hi") | {"modelVersion": model}
    body["usageMetadata"] |= {"promptTokensDetails": audio, "trafficType": "ON_DEMAND_FLEX"}
    body["candidates"][0]["groundingMetadata"] = {"webSearchQueries": ["a", "b"]}
    protocol, request = parsed()
    reply = protocol.read_reply(body, request)
    assert reply.usage == Usage(10, 5, input_audio_tokens=6, web_searches=searches)
    assert reply.service_tier == "on_demand_flex"
