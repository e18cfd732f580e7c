"""The chunks of a chat completion, joined into the body that an unstreamed call gives.

The SDK's accumulator suits OpenAI's own streams only. Other servers repeat roles and ids, which it would join, leave
out a call's index, and send usage before the last chunk.
"""

from __future__ import annotations

import functools
import os
import uuid
from typing import TYPE_CHECKING, Any

from ...core.jsontext import parse_or_keep, to_json
from ...core.messages import ToolCall, assistant_message, message_text, tool_calls
from . import reasoning, schemas
from .base import ModelReply, ModelRequest, why_unfinished
from .faults import model_error
from .hosted import HostedModel
from .network import StreamRelay
from .reasoning import split_content
from .usage import read_chat_usage

if TYPE_CHECKING:
    from openai import AsyncOpenAI, AsyncStream


_GROWING = ("refusal", "reasoning_content", "arguments", "text", "summary", "signature")
_OUTPUT = ("content", "refusal", "tool_calls", "reasoning", "reasoning_content", "reasoning_details")


class StreamedCompletion:
    def __init__(self) -> None:
        self._message: dict[str, Any] = {"content": [], "tool_calls": [], "reasoning_details": []}
        self._choice: dict[str, Any] = {"message": self._message}
        self._calls: dict[int | None, dict[str, Any]] = {}  # the latest at each index
        self._announced = 0
        self.body: dict[str, Any] = {"choices": [self._choice]}

    @property
    def finished(self) -> bool:
        return "finish_reason" in self._choice

    def add(self, chunk: dict[str, Any]) -> str | None:
        """The text that the chunk adds: empty for other output, and None for no output."""
        self.body |= {key: value for key, value in chunk.items() if value and key != "choices"}
        choice: dict[str, Any] = next((each for each in chunk.get("choices") or () if not each.get("index")), {})
        self._choice |= {key: choice[key] for key in ("finish_reason", "error") if choice.get(key)}
        delta = choice.get("delta") or {}
        _merge(self._message, {k: v for k, v in delta.items() if k != "content" and not isinstance(v, list)})
        content = delta.get("content") or []
        self._message["content"] += (parts := content if isinstance(content, list) else [content])
        for piece in delta.get("tool_calls") or ():
            self._add_call(piece)
        for piece in delta.get("reasoning_details") or ():
            self._add_reasoning(piece)
        if not any(delta.get(key) for key in _OUTPUT):
            return None
        said, _ = split_content(parts)
        return message_text({"content": said or delta.get("refusal")})

    def newly_whole_calls(self) -> list[ToolCall]:
        """In their order. No chunk says that a call has ended, but nothing can follow a whole JSON object."""
        whole = []
        for call in self._message["tool_calls"][self._announced :]:
            name, text = (call.get("function", {}).get(key) for key in ("name", "arguments"))
            is_closed = isinstance(text, str) and text.rstrip().endswith("}") and isinstance(parse_or_keep(text), dict)
            if not (name and is_closed):
                break
            whole.append(ToolCall(call.get("id") or "", name, text))
        self._announced += len(whole)
        return whole

    def _add_call(self, piece: dict[str, Any]) -> None:
        index = piece.get("index")
        known = self._calls.get(index)
        has_other_id = known and piece.get("id") and known.get("id") not in (None, piece["id"])
        is_named_anew = index is None and not piece.get("id") and (piece.get("function") or {}).get("name")
        if known is None or has_other_id or is_named_anew:
            self._calls[index] = {}
            self._message["tool_calls"].append(self._calls[index])
        _merge(self._calls[index], piece)

    def _add_reasoning(self, piece: dict[str, Any]) -> None:
        details = self._message["reasoning_details"]
        goes_on = details and "data" not in piece and all(details[-1].get(k) == piece.get(k) for k in ("type", "index"))
        if goes_on:
            _merge(details[-1], piece)
        else:
            details.append(piece)


def _merge(whole: dict[str, Any], piece: dict[str, Any]) -> None:
    for key, value in piece.items():
        if isinstance(value, dict):
            _merge(whole.setdefault(key, {}), value)
        elif key in _GROWING and isinstance(value, str):
            whole[key] = (whole.get(key) or "") + value
        elif value not in (None, ""):
            whole[key] = value


# JOINED: OpenAI's chat completions, at OpenAI or any compatible server.


class OpenAIModel(HostedModel):
    """`base_url` and `api_key` default to OPENAI_BASE_URL and OPENAI_API_KEY. `params` go to this model alone."""

    provider = "openai"
    default_url = "https://api.openai.com/v1"

    def _write(self, request: ModelRequest) -> dict[str, Any]:
        address = self._address
        messages = [reasoning.for_chat_server(message, address) for message in request.messages]
        body: dict[str, Any] = request.params | {"model": self.name, "messages": messages}
        if request.tools:
            own = [{"type": "function", "function": vars(tool)} for tool in request.tools]
            body["tools"] = [*own, *body.get("tools", ())]
        if choice := request.tool_choice:
            body["tool_choice"] = choice if choice == "required" else {"type": "function", "function": {"name": choice}}
        if (schema := request.output_schema) and schema.get("type") == "object":
            strict = schemas.strict_form(schema)
            described = {"name": "answer", "schema": strict or schema, "strict": strict is not None}
            body["response_format"] = {"type": "json_schema", "json_schema": described}
        elif schema:
            messages.insert(0, {"role": "system", "content": schemas.schema_instruction(schema)})
        if request.on_text or request.on_call or body.get("stream"):
            options = body.get("stream_options", {})  # None is for a server that refuses them
            body["stream_options"] = None if options is None else {"include_usage": True} | options
            body["stream"] = True
        return body

    async def _exchange(self, body: dict[str, Any], relay: StreamRelay) -> ModelReply:
        import openai

        client = openai_client(self.base_url, self._key(), os.getpid())
        relay.start_clock()
        try:
            # The plain `post` builds no typed objects, and passes by instrumentations that cannot be suppressed.
            answer = await client.post(
                "/chat/completions",
                cast_to=object,
                content=to_json(body).encode(),
                stream=bool(body.get("stream")),
                stream_cls=openai.AsyncStream[object],
            )
            if isinstance(answer, openai.AsyncStream):
                async with answer:
                    return await self._read_stream(answer, relay, body)
            return _read_reply(answer, body, self._address)
        except openai.APIStatusError as error:
            raise model_error(error.status_code, error.body, error.response.headers) from error
        except openai.APIConnectionError as error:
            raise self._lost(error) from error
        except openai.APIError as error:
            raise model_error(None, error.body, {}) from error

    async def _read_stream(self, stream: AsyncStream[Any], relay: StreamRelay, request: dict[str, Any]) -> ModelReply:
        import httpx2
        import openai

        if "json" in stream.response.headers.get("content-type", ""):  # an error, or a server that cannot stream
            try:
                await stream.response.aread()
            except httpx2.RequestError as error:
                raise self._lost(error) from error
            reply = _read_reply(stream.response.json(), request, self._address)
            relay.arrived(message_text(reply.message))
            return reply
        completion = StreamedCompletion()
        try:
            async for chunk in stream:
                if (text := completion.add(chunk)) is not None:
                    relay.arrived(text)
                    for call in completion.newly_whole_calls():
                        relay.called(call)
        except openai.APIConnectionError:
            if not completion.finished:  # after that, only the usage is lost
                raise
        if not completion.finished:
            raise self._cut()
        return _read_reply(completion.body, request, self._address)


def _read_reply(body: Any, request: dict[str, Any], address: str) -> ModelReply:
    if not isinstance(body, dict) or body.get("error") or not body.get("choices"):
        raise model_error(None, body, {})
    choice = body["choices"][0]
    if choice.get("error") or choice.get("finish_reason") == "error":
        raise model_error(None, choice, {})
    given = choice.get("message") or {}
    functions = [each for each in given.get("tool_calls") or () if each.get("function")]
    calls = [
        ToolCall(each.id or f"call_{uuid.uuid4().hex[:24]}", each.name, each.arguments)
        for each in tool_calls({"tool_calls": functions})
    ]
    said, thinking = reasoning.split_content(given.get("content"))
    message = assistant_message(said or given.get("refusal") or (None if calls else ""), calls)
    if thinking:
        message |= {reasoning.CHAT_PARTS: thinking, reasoning.CHAT_ORIGIN: address}
    for source, kept in ((given, message), *zip(functions, message.get("tool_calls", ()), strict=True)):
        if fields := {key: source[key] for key in reasoning.CHAT_FIELDS if source.get(key)}:
            kept.update(fields)
            message[reasoning.CHAT_ORIGIN] = address
    counts = read_chat_usage(body, request)
    reason = "content_filter" if given.get("refusal") else choice.get("finish_reason")
    reasoned = counts.reasoning_tokens or given.get("reasoning") or reasoning.CHAT_ORIGIN in message
    return ModelReply(
        message,
        counts,
        model=body.get("model"),
        id=body.get("id"),
        finish_reason=reason,
        service_tier=body.get("service_tier") or request.get("service_tier"),
        billed_usd=_read_bill(body.get("usage") or {}),
        unfinished=why_unfinished(reason, message, reasoned=bool(reasoned)),
    )


def _read_bill(usage: dict[str, Any]) -> float | None:
    """OpenRouter reports its charge. With the user's own key, the model's maker bills the rest."""
    cost = usage.get("cost")
    if not isinstance(cost, int | float):
        return None
    if not usage.get("is_byok"):
        return cost
    upstream = (usage.get("cost_details") or {}).get("upstream_inference_cost")
    return cost + upstream if upstream else None


@functools.lru_cache(maxsize=32)
def openai_client(base_url: str, api_key: str, _process: int) -> AsyncOpenAI:
    import openai

    # The SDK's own retries are off: ours show each attempt as a span.
    return openai.AsyncOpenAI(
        base_url=base_url, api_key=api_key, max_retries=0, http_client=openai.DefaultAsyncHttpxClient()
    )
