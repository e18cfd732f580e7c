"""Calling a model class directly, and building responses in Anthropic's format."""

import asyncio
import json

from checkrein.harness import AnthropicModel, OpenAIModel
from checkrein.harness.models import ModelRequest, ToolSpec

from .model_server import Raw, events

HELLO = [{"role": "user", "content": "Hello"}]
REFUND = ToolSpec("refund", "Refund an order.", {"type": "object", "properties": {"order": {"type": "string"}}})


def gpt(server, **options):
    return OpenAIModel("gpt-4o-mini", base_url=server.url, api_key="test-key", **options)


def claude(server, **options):
    return AnthropicModel("claude-sonnet-4-5", base_url=server.url.removesuffix("/v1"), api_key="test-key", **options)


def ask(model, messages=HELLO, **fields):
    return asyncio.run(model.complete(ModelRequest(model, messages, **fields)))


def claude_says(*blocks, stop_reason="end_turn", **usage):
    """Return a response. Each block is a string of text or a content block."""
    body = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude-sonnet-4-5"}
    content = [{"type": "text", "text": block} if isinstance(block, str) else block for block in blocks]
    usage = {"input_tokens": 10, "output_tokens": 5} | usage
    return Raw(200, body | {"content": content, "stop_reason": stop_reason, "usage": usage})


def claude_events(*pieces):
    """Return the stream events of a text response."""
    return [
        {"type": "message_start", "message": claude_says(stop_reason=None, output_tokens=1).body},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": p}} for p in pieces),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 5}},
        {"type": "message_stop"},
    ]


def claude_stream(answer):
    """Convert a response from `claude_says` to a stream."""
    body = answer.body
    sent = [{"type": "message_start", "message": body | {"content": [], "stop_reason": None}}]
    for index, block in enumerate(body["content"]):
        start, deltas = block, []
        if block["type"] == "text":
            start, deltas = block | {"text": ""}, [{"type": "text_delta", "text": block["text"]}]
        elif "input" in block:
            start = block | {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        sent.append({"type": "content_block_start", "index": index, "content_block": start})
        sent += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        sent.append({"type": "content_block_stop", "index": index})
    sent.append({"type": "message_delta", "delta": {"stop_reason": body["stop_reason"]}, "usage": body["usage"]})
    return Raw(200, events(*sent, {"type": "message_stop"}))
