"""A reply in the form of OpenAI's chat completions."""

import time
import uuid
from collections.abc import Iterator
from typing import Any

from ...core.messages import message_text
from ..models import ModelReply

Body = dict[str, Any]


def chat_response(request: Body, reply: ModelReply) -> Body | Iterator[Body | str]:
    whole = completion(request, reply)
    if not request.get("stream"):
        return whole
    return _chunks(whole, with_usage=bool((request.get("stream_options") or {}).get("include_usage")))


def completion(request: Body, reply: ModelReply) -> Body:
    """A replayed answer has no usage, and says zero, so that no instrumentation bills it again."""
    sent, received = reply.usage.input_tokens or 0, reply.usage.output_tokens or 0
    message = reply.message | {"role": "assistant", "content": message_text(reply.message) or None}
    whole = "tool_calls" if message.get("tool_calls") else "stop"
    reason = reply.finish_reason if reply.finish_reason in ("length", "content_filter") else whole
    return {
        "id": reply.id or f"replay-{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": reply.model or request["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {"prompt_tokens": sent, "completion_tokens": received, "total_tokens": sent + received},
    }


def _chunks(whole: Body, with_usage: bool) -> Iterator[Body | str]:
    (choice,), head = whole["choices"], whole | {"object": "chat.completion.chunk", "usage": None}
    delta = dict(choice["message"])
    if calls := delta.get("tool_calls"):
        delta["tool_calls"] = [call | {"index": index} for index, call in enumerate(calls)]
    yield head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    if with_usage:
        yield head | {"choices": [], "usage": whole["usage"]}
    yield "[DONE]"
