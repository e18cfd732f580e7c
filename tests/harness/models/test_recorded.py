"""Both providers against exchanges recorded from the real APIs."""

import dataclasses
import functools
import gzip
import json

import pytest

from checkrein.core.messages import tool_calls
from checkrein.harness import ModelError
from support.model_server import Raw
from support.outside import expected, shared_file
from support.providers import HELLO, ask, claude, gpt

PROVIDERS = "billing/provider-responses.jsonl.gz"
OPENROUTER = "billing/openrouter-billed.jsonl.gz"
COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")
MODELS = {"openai-chat": gpt, "anthropic": claude}


@functools.cache
def exchanges(name, *apis):
    rows = map(json.loads, gzip.decompress(shared_file(name).read_bytes()).splitlines())
    return [row for row in rows if row["api"] in (apis or MODELS)]


def stream_events(row):
    return [json.loads(line[5:]) for line in row["response_sse"].split("\n") if line.startswith("data: {")]


def failed(row):
    return row["status"] != 200 or (row["stream"] and any("error" in event for event in stream_events(row)))


def play(server, row, on_text=lambda text: None):
    server.script = [Raw(row["status"], row.get("response") or row["response_sse"])]
    return ask(MODELS[row["api"]](server), on_text=on_text if row["stream"] else None)


@pytest.mark.parametrize(
    ("name", "api", "replies"),
    [(PROVIDERS, "openai-chat", 35), (PROVIDERS, "anthropic", 38), (OPENROUTER, "openai-chat", 51)],
)
def test_every_reply_gives_the_providers_own_usage(model_server, name, api, replies):
    rows, by_id = [row for row in exchanges(name, api) if not failed(row)], expected(name)["by_id"]
    assert len(rows) == replies
    for row in rows:
        pieces, wanted = [], by_id[row["id"]]
        reply = play(model_server, row, pieces.append)
        calls = tool_calls(reply.message)
        seen = {key: getattr(reply.usage, key) or 0 for key in COUNTS} | {
            "model": reply.model,
            "tool_calls": len(calls),
        }
        if "total_tokens exceeds" in wanted.get("note", ""):  # Gemini's thinking, which the expected values leave out
            thinking = row["response"]["usage"]["total_tokens"] - wanted["input_tokens"] - wanted["output_tokens"]
            wanted = wanted | {"output_tokens": wanted["output_tokens"] + thinking, "reasoning_tokens": thinking}
        assert seen == {key: wanted[key] for key in seen}, row["id"]
        assert not reply.usage.estimated
        assert all(call.id and isinstance(json.loads(call.arguments), dict) for call in calls), row["id"]
        assert json.loads(json.dumps(dataclasses.asdict(reply))) == dataclasses.asdict(reply)
        assert (reply.first_token_seconds is not None) == row["stream"]
        if row["stream"]:
            assert "".join(pieces) == (reply.message["content"] or ""), row["id"]
        if name == OPENROUTER:
            usage = (row.get("response") or stream_events(row)[-1])["usage"]
            paid_to_maker = usage["cost_details"]["upstream_inference_cost"] if usage.get("is_byok") else 0
            assert reply.billed_usd == pytest.approx(wanted["billed_usd"] + paid_to_maker), row["id"]


def test_only_replies_with_charges_beyond_their_counts_are_inexact(model_server):
    usages = {row["id"]: play(model_server, row).usage for row in exchanges(PROVIDERS) if not failed(row)}
    doubted = {name: usage.inexact for name, usage in usages.items() if usage.inexact}
    assert set(doubted.values()) == {"usage.iterations.advisor_message", "code execution is billed by the hour"}
    assert all("advisor" in name or "code_execution" in name for name in doubted)
    assert sum(bool(usage.web_searches) for usage in usages.values()) == 4


def test_every_error_keeps_the_providers_message_and_only_the_rate_limit_is_worth_retrying(model_server):
    faults = []
    for row in filter(failed, exchanges(PROVIDERS) + exchanges(OPENROUTER)):
        with pytest.raises(ModelError) as raised:
            play(model_server, row)
        assert (row.get("response") or stream_events(row)[-1])["error"]["message"] in str(raised.value)
        faults.append((row["status"], raised.value.fault, raised.value.worth_retrying))
    assert sorted(faults) == [
        (200, "bad_request", False),
        *[(400, "bad_request", False)] * 4,
        *[(404, "bad_request", False)] * 2,
        (429, "rate_limit", True),
    ]


def test_every_stream_cut_in_half_is_an_error_worth_retrying(model_server):
    streams = [row for row in exchanges(PROVIDERS) if row["stream"] and not failed(row)]
    assert len(streams) == 20
    for row in streams:
        with pytest.raises(ModelError) as raised:
            play(model_server, row | {"response_sse": row["response_sse"][: len(row["response_sse"]) // 2]})
        assert raised.value.worth_retrying, row["id"]


def test_anthropics_blocks_go_back_unchanged(model_server):
    rows = [row for row in exchanges(PROVIDERS, "anthropic") if not failed(row) and "thinking" in row["request"]]
    rows = [row for row in rows if "mcp_servers" not in row["request"]]  # a beta that the provider does not ask for
    assert len(rows) == 9
    for row in rows:
        message = json.loads(json.dumps(play(model_server, row).message))
        model_server.script = [Raw(200, rows[0]["response"])]
        ask(claude(model_server), [*HELLO, message, *HELLO])
        blocks = row["response"]["content"] if "response" in row else streamed_blocks(row)
        assert model_server.requests[-1]["messages"][1]["content"] == blocks, row["id"]


def streamed_blocks(row):
    blocks, inputs = [], {}
    for event in stream_events(row):
        if event["type"] == "content_block_start":
            blocks.append(event["content_block"])
        elif event["type"] == "content_block_delta":
            ((key, value),) = ((key, value) for key, value in event["delta"].items() if key != "type")
            if key == "partial_json":
                inputs[event["index"]] = inputs.get(event["index"], "") + value
            elif key == "citation":
                blocks[event["index"]]["citations"].append(value)
            else:
                blocks[event["index"]][key] += value
    return [block | {"input": json.loads(inputs[n])} if inputs.get(n) else block for n, block in enumerate(blocks)]


def test_streamed_reasoning_goes_back_to_openrouter_as_one_signed_piece(model_server):
    (row,) = (row for row in exchanges(OPENROUTER) if "test_openrouter_streaming_reasoning" in row["id"])
    deltas = [choice["delta"] for event in stream_events(row) for choice in event["choices"]]
    pieces = [piece for delta in deltas for piece in delta.get("reasoning_details", ())]
    ask(gpt(model_server), [*HELLO, play(model_server, row).message, *HELLO])
    (sent,) = model_server.requests[-1]["messages"][1]["reasoning_details"]
    assert sent["text"] == "".join(piece.get("text", "") for piece in pieces)
    assert [sent["signature"]] == [piece["signature"] for piece in pieces if piece.get("signature")]
    assert sent["format"] == "anthropic-claude-v1"
