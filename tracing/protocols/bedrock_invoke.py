"""Amazon Bedrock's Invoke API, for the models that take a list of messages.

With Invoke, requests and replies are in the JSON format of the model's maker, such as Anthropic. So the classes here
wrap the protocols that already read and write those formats.
"""

import base64
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, ClassVar

from ...core.errors import CheckreinError
from ...core.jsontext import to_json
from . import anthropic_messages, bedrock_converse
from .aws_event_stream import encode_frame
from .base import Body, StreamReader, WireProtocol, WireReply, WireRequest, without
from .bedrock_common import (
    METRICS,
    BedrockProtocol,
    FrameReader,
    completed_usage,
    family_of,
    is_streamed,
    metrics_of,
    model_of,
    tier_name,
    with_metrics,
)
from .openai_chat import OpenAIChat
from .sse import EventDecoder, parse_body


class InvokeProtocol(BedrockProtocol):
    """The base class for `POST /model/NAME/invoke` and `/invoke-with-response-stream`.

    The body's format depends on the model, and each subclass handles one format.
    """

    name = "bedrock-invoke"
    action = "invoke"

    def write_stream(self, body: Body, request: WireRequest) -> Iterator[bytes]:
        chunks = list(self._chunks(without(self.split_headers(body)[1], "error"), request))
        if body.get("error"):
            chunks = [chunk for chunk in chunks if chunk.get("type") != "message_stop" and "messageStop" not in chunk]
        elif metrics := metrics_of(body):
            chunks[-1] = chunks[-1] | {METRICS: metrics}
        for chunk in chunks:
            yield encode_frame({"chunk": {"bytes": base64.b64encode(to_json(chunk).encode()).decode()}})
        if body.get("error"):
            yield encode_frame({"error": body["error"]})

    def with_model(self, url: str, body: Body, model: str) -> tuple[str, Body]:
        """Return the URL and the body of the same request, addressed to `model`.

        Raise `CheckreinError` if `model` expects a different body format.
        """
        old, new = family_of(model_of(url)), family_of(model)
        if old and new and not self._takes_same_body(old, new):
            raise CheckreinError(
                f"The request to {model_of(url)} cannot go to {model}: on Bedrock's Invoke API, {old} and {new} models "
                "have different protocols. Choose a model of the same family, or have the agent call Converse."
            )
        return super().with_model(url, body, model)

    def _takes_same_body(self, old: str, new: str) -> bool:
        return old == new

    def _chunks(self, body: Body, request: WireRequest) -> Iterator[Body]:
        """Split the complete reply `body` into stream events in the model's own format.

        By default, the whole body is one event.
        """
        yield body

    def _completed(self, reply: WireReply, body: Body, request: WireRequest) -> WireReply:
        """Return `reply` with the metadata that Bedrock reported, such as token counts.

        Bedrock's id for the model replaces the name that the model itself reported, because the id determines the
        price.
        """
        metrics = metrics_of(body)
        return replace(
            reply,
            usage=completed_usage(reply.usage, body),
            model=request.model if family_of(request.model) else reply.model,
            service_tier=tier_name(metrics.get("serviceTier") or reply.service_tier, metrics.get("latency")),
        )


class ChunkReader(FrameReader):
    """Reads a stream from Bedrock's Invoke API.

    Each chunk holds one base64-encoded event in the model's own format. That event is decoded and passed to `inner`.
    """

    def __init__(self, inner: StreamReader) -> None:
        super().__init__()
        self._inner = inner
        self._head: Body = {}

    def add(self, event: Body) -> str:
        if "chunk" not in event:
            self._head |= {"error": event["error"]} if "error" in event else {}
            return ""
        chunk = parse_body(base64.b64decode(event["chunk"]["bytes"]))
        if not isinstance(chunk, dict):
            return ""
        if metrics := chunk.pop(METRICS, None):
            self._head[METRICS] = metrics
        text = self._inner.add(chunk)
        self.has_output, self.finished = self._inner.has_output, self._inner.finished or METRICS in self._head
        return text

    def body(self) -> Body:
        return self._inner.body() | self._head


class _WrappedProtocol(InvokeProtocol):
    """Bedrock's Invoke API for a body format that another `WireProtocol` already reads and writes."""

    _inner: ClassVar[WireProtocol]
    _version: ClassVar[Body] = {}  # the fields that a request must have here

    def read_request(self, url: str, body: Body) -> WireRequest:
        return replace(self._inner.read_request(url, body), model=model_of(url), stream=is_streamed(url))

    def write_request(self, request: WireRequest) -> Body:
        return without(self._inner.write_request(replace(request, stream=False)), "model") | self._version

    def read_reply(self, body: Body, request: WireRequest) -> WireReply:
        return self._completed(self._inner.read_reply(body, request), body, request)

    def write_reply(self, reply: WireReply, request: WireRequest) -> Body:
        return with_metrics(self._inner.write_reply(reply, request), reply.usage)

    def stream_reader(self, request: WireRequest) -> StreamReader:
        return ChunkReader(self._inner.stream_reader(request))

    def with_param(self, url: str, body: Body, name: str, value: Any) -> Body:
        return self._inner.with_param(url, body, name, value)


class InvokeClaude(_WrappedProtocol):
    """Bedrock's Invoke API for Claude, whose bodies are in the format of Anthropic's Messages API."""

    _inner = anthropic_messages.AnthropicMessages()
    _version: ClassVar[Body] = {"anthropic_version": "bedrock-2023-05-31"}

    def accepts(self, url: str, body: Body) -> bool:
        return "anthropic_version" in body and isinstance(body.get("messages"), list)

    def _chunks(self, body: Body, request: WireRequest) -> Iterator[Body]:
        return anthropic_messages.stream_events(body)


class _NovaMessages(bedrock_converse.BedrockConverse):
    """The body format of Amazon Nova. It is the Converse API's format, with alternative names for some parameters."""

    name = InvokeProtocol.name
    param_paths: ClassVar[Mapping[str, str | None]] = {
        **bedrock_converse.BedrockConverse.param_paths,
        "top_k": "inferenceConfig.topK",
        "reasoning_effort": "reasoningConfig.maxReasoningEffort",
        **dict.fromkeys(("thinking", "service_tier")),
    }
    _SPELLINGS: ClassVar[Body] = {"max_new_tokens": "maxTokens", "top_p": "topP", "top_k": "topK"}

    def read_request(self, url: str, body: Body) -> WireRequest:
        return replace(super().read_request(url, self._respelled(body)), body=body)

    def with_param(self, url: str, body: Body, name: str, value: Any) -> Body:
        return super().with_param(url, self._respelled(body), name, value)

    def _respelled(self, body: Body) -> Body:
        config = {self._SPELLINGS.get(name, name): value for name, value in body.get("inferenceConfig", {}).items()}
        return body | {"inferenceConfig": config} if config else body


class InvokeNova(_WrappedProtocol):
    """Bedrock's Invoke API for Amazon's Nova models."""

    _inner = _NovaMessages()
    _version: ClassVar[Body] = {"schemaVersion": "messages-v1"}

    def accepts(self, url: str, body: Body) -> bool:
        is_nova = family_of(model_of(url)) == "nova" or not body.keys().isdisjoint(("schemaVersion", "inferenceConfig"))
        return is_nova and isinstance(body.get("messages"), list)

    def _chunks(self, body: Body, request: WireRequest) -> Iterator[Body]:
        return bedrock_converse.stream_events(body)


class InvokeChat(_WrappedProtocol):
    """Bedrock's Invoke API for bodies in the chat completions format.

    OpenAI's, Mistral's, Qwen's and most newer models use that format.
    """

    _inner = OpenAIChat()
    _other_families = ("anthropic", "nova", "titan", "meta", "cohere")

    def accepts(self, url: str, body: Body) -> bool:
        return isinstance(body.get("messages"), list)

    def read_reply(self, body: Body, request: WireRequest) -> WireReply:
        return super().read_reply(body | {"choices": list(map(_as_chat_choice, body["choices"]))}, request)

    def stream_reader(self, request: WireRequest) -> StreamReader:
        return ChunkReader(_MistralAwareReader(self._inner.stream_reader(request)))

    def _takes_same_body(self, old: str, new: str) -> bool:
        return new not in self._other_families

    def _chunks(self, body: Body, request: WireRequest) -> Iterator[Body]:
        if family_of(request.model) == "mistral" and "stop_reason" in body["choices"][0]:
            return iter([body])
        return iter(EventDecoder().decode(b"".join(self._inner.write_stream(body, request))))


class _MistralAwareReader(StreamReader):
    """Reads a chat completions stream, including Mistral's variant, whose chunks have `message` instead of `delta`."""

    def __init__(self, inner: StreamReader) -> None:
        super().__init__()
        self._inner = inner

    def add(self, event: Body) -> str:
        choices = [{"delta": each.get("message")} | _as_chat_choice(each) for each in event.get("choices") or ()]
        text = self._inner.add(event | {"choices": choices})
        self.has_output, self.finished = self._inner.has_output, self._inner.finished
        return text

    def body(self) -> Body:
        return self._inner.body()


def _as_chat_choice(choice: Body) -> Body:
    return choice | {"finish_reason": choice.get("finish_reason") or choice.get("stop_reason")}
