"""OpenAI's embeddings API."""

import base64
import struct
from typing import Any

from ...core.jsontext import to_text
from ...core.messages import assistant_message, message_text
from ...core.usage import Usage
from .base import Body, WireReply, WireRequest, without
from .counts import UsageCounts
from .openai_common import OpenAIProtocol, model_of, read_bill


class OpenAIEmbeddings(OpenAIProtocol):
    """The protocol of `POST /embeddings`. An input that is a list of token ids is read as that list's JSON text."""

    name = "openai-embeddings"
    operation = "embeddings"

    def matches(self, path: str) -> bool:
        return path.endswith("/embeddings")

    def accepts(self, url: str, body: Body) -> bool:
        return isinstance(body.get("input"), str | list) and bool(model_of(url, body))

    def read_request(self, url: str, body: Body) -> WireRequest:
        given = body["input"]
        inputs = [given] if isinstance(given, str) or (given and isinstance(given[0], int)) else given
        messages = [{"role": "user", "content": to_text(each)} for each in inputs]
        return WireRequest(model_of(url, body), messages, params=without(body, "model", "input"), url=url, body=body)

    def write_request(self, request: WireRequest) -> Body:
        return {"model": request.model, "input": list(map(message_text, request.messages))} | request.params

    def read_reply(self, body: Body, request: WireRequest) -> WireReply:
        given = body.get("usage") or {}
        counts = UsageCounts(given)
        sent = counts.take("prompt_tokens", "total_tokens")
        return WireReply(
            assistant_message(None),
            counts.checked(Usage(sent, None if sent is None else 0)),
            model=body.get("model"),
            id=body.get("id"),
            billed_usd=read_bill(given),
            embeddings=[row["embedding"] for row in sorted(body["data"], key=lambda row: row.get("index", 0))],
        )

    def write_reply(self, reply: WireReply, request: WireRequest) -> Body:
        as_text, sent = request.params.get("encoding_format") == "base64", reply.usage.input_tokens or 0
        return {
            "object": "list",
            "model": reply.model or request.model,
            "data": [
                {"object": "embedding", "index": index, "embedding": _encoded(vector, as_text=as_text)}
                for index, vector in enumerate(reply.embeddings)
            ],
            "usage": {"prompt_tokens": sent, "total_tokens": sent},
        }


def _encoded(vector: Any, *, as_text: bool) -> Any:
    """Return an embedding `vector` as base64 text if `as_text` is true, and otherwise as a list of numbers.

    `vector` may be in either form. The base64 text encodes little-endian 32-bit floats.
    """
    if isinstance(vector, str) == as_text:
        return vector
    if as_text:
        return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
    return [number for (number,) in struct.iter_unpack("<f", base64.b64decode(vector))]
