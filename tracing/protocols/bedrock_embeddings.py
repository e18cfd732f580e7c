"""Amazon Bedrock's Invoke API, for Amazon Titan's and Cohere's text embeddings."""

from typing import Any

from ...core.messages import assistant_message, message_text
from ...core.usage import Usage
from .base import Body, WireReply, WireRequest, without
from .bedrock_common import completed_usage, family_of, model_of, with_metrics
from .bedrock_invoke import InvokeProtocol


class InvokeEmbeddings(InvokeProtocol):
    """Bedrock's Invoke API for embeddings. The request has Titan's `inputText` field or Cohere's `texts` field."""

    name = "bedrock-embeddings"
    operation = "embeddings"

    def accepts(self, url: str, body: Body) -> bool:
        return "embed" in model_of(url) and ("inputText" in body or isinstance(body.get("texts"), list))

    def read_request(self, url: str, body: Body) -> WireRequest:
        messages = [{"role": "user", "content": text} for text in body.get("texts") or [body["inputText"]]]
        return WireRequest(model_of(url), messages, params=without(body, "inputText", "texts"), url=url, body=body)

    def write_request(self, request: WireRequest) -> Body:
        texts = list(map(message_text, request.messages))
        return request.params | ({"texts": texts} if family_of(request.model) == "cohere" else {"inputText": texts[0]})

    def read_reply(self, body: Body, request: WireRequest) -> WireReply:
        vectors: Any
        if "embeddings" not in body:
            vectors = [body.get("embedding") or next(iter(body["embeddingsByType"].values()), [])]
        elif isinstance(vectors := body["embeddings"], dict):  # by the type of number
            vectors = vectors.get("float") or next(iter(vectors.values()), [])
        sent = completed_usage(Usage(body.get("inputTextTokenCount")), body).input_tokens
        usage = Usage(sent, None if sent is None else 0)
        return WireReply(assistant_message(None), usage, id=body.get("id"), embeddings=vectors)

    def write_reply(self, reply: WireReply, request: WireRequest) -> Body:
        vectors, kinds = reply.embeddings, request.params.get("embedding_types")
        if family_of(request.model) == "cohere":
            body = {
                "embeddings": dict.fromkeys(kinds, vectors) if kinds else vectors,
                "texts": request.body.get("texts"),
            }
        else:
            body = {"embedding": vectors[0], "inputTextTokenCount": reply.usage.input_tokens or 0}
        return with_metrics(body, reply.usage)
