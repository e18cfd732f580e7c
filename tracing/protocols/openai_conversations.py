"""The request that creates a conversation for OpenAI's Responses API."""

import time

from ...core.messages import assistant_message
from .base import Body, WireReply, WireRequest, new_id, without
from .openai_common import OpenAIProtocol


class OpenAIConversations(OpenAIProtocol):
    """The protocol of `POST /v1/conversations`. A reply's `id` is the conversation's.

    It calls no model, so it is not in `PROTOCOLS`. Only a replay, a fork and a shadow look for it.
    """

    name = "openai-conversations"

    def matches(self, path: str) -> bool:
        return path.endswith("/v1/conversations")

    def accepts(self, url: str, body: Body) -> bool:
        return body.keys() <= {"items", "metadata"}

    def read_request(self, url: str, body: Body) -> WireRequest:
        return WireRequest("", params=without(body), url=url, body=body)

    def write_request(self, request: WireRequest) -> Body:
        return dict(request.params)

    def read_reply(self, body: Body, request: WireRequest) -> WireReply:
        return WireReply(assistant_message(None), id=body["id"])

    def write_reply(self, reply: WireReply, request: WireRequest) -> Body:
        return {
            "id": reply.id or new_id("conv_"),
            "object": "conversation",
            "created_at": int(time.time()),
            "metadata": request.params.get("metadata") or {},
        }
