"""Google's text embeddings, at the Gemini API or on Vertex AI."""

from typing import Any

from ...core.messages import assistant_message, message_text
from ...core.usage import Usage
from .base import Body, WireReply, WireRequest, without
from .gemini import GoogleProtocol, model_of
from .gemini_messages import as_list, camel, read_content


class GeminiEmbeddings(GoogleProtocol):
    """The protocol of `:embedContent` and `:batchEmbedContents`, and of `:predict` with an embedding model."""

    name = "gemini-embeddings"
    operation = "embeddings"

    def matches(self, path: str) -> bool:
        is_predict = path.endswith(":predict") and "embedding" in model_of(path)
        return is_predict or path.endswith((":embedContent", ":batchEmbedContents"))

    def accepts(self, url: str, body: Body) -> bool:
        inputs = _inputs(body)
        return bool(inputs and model_of(url)) and all("content" in each for each in inputs)

    def read_request(self, url: str, body: Body) -> WireRequest:
        inputs = _inputs(body)
        params = without(camel(inputs[0]), "content", "model")
        params |= camel(params.pop("embedContentConfig", None) or body.get("parameters") or {})
        params |= without({"dimensions": params.pop("outputDimensionality", None)})
        messages = [{"role": "user", "content": _read_input(each["content"])} for each in inputs]
        return WireRequest(model_of(url), messages, params=params, url=url, body=body)

    def write_request(self, request: WireRequest) -> Body:
        size = without({"outputDimensionality": request.params.get("dimensions")})
        shared = without(request.params, "dimensions") | size | {"model": f"models/{request.model}"}
        return {"requests": [shared | {"content": {"parts": [{"text": message_text(m)}]}} for m in request.messages]}

    def read_reply(self, body: Body, request: WireRequest) -> WireReply:
        sent = (body.get("usageMetadata") or {}).get("promptTokenCount")
        if "predictions" in body:
            rows = [prediction["embeddings"] for prediction in body["predictions"]]
            counts: list[Any] = [(row.get("statistics") or {}).get("token_count") for row in rows]
            sent = None if None in counts else round(sum(counts))
        else:
            rows = body.get("embeddings") or [body["embedding"]]
        usage = Usage(sent, None if sent is None else 0)
        return WireReply(assistant_message(None), usage, embeddings=[row["values"] for row in rows])

    def write_reply(self, reply: WireReply, request: WireRequest) -> Body:
        rows, sent = [{"values": vector} for vector in reply.embeddings], reply.usage.input_tokens or 0
        if "instances" in request.body:
            counts = [{"statistics": {"token_count": 0 if index else sent}} for index in range(len(rows))]
            return {"predictions": [{"embeddings": row | count} for row, count in zip(rows, counts, strict=True)]}
        vectors = {"embedding": rows[0]} if "content" in request.body else {"embeddings": rows}
        return {**vectors, "usageMetadata": {"promptTokenCount": sent}}

    def with_model(self, url: str, body: Body, model: str) -> tuple[str, Body]:
        named = {"model": f"models/{model.removeprefix('models/')}"}
        if "requests" in body:
            body = body | {"requests": [each | named for each in body["requests"]]}
        return super().with_model(url, body | named if "model" in body else body, model)


def _inputs(body: Body) -> list[Body]:
    return as_list(body.get("requests") or body.get("instances") or body)


def _read_input(content: str | Body) -> str | list[Body]:
    return content if isinstance(content, str) else read_content(list(map(camel, as_list(content.get("parts")))))
