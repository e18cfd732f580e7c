"""The provider for OpenAI's Chat Completions API, at OpenAI or any compatible server."""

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


_CONCATENATED_FIELDS = ("refusal", "reasoning_content", "arguments", "text", "summary", "signature")
_OUTPUT_FIELDS = ("content", "refusal", "tool_calls", "reasoning", "reasoning_content", "reasoning_details")


class StreamedCompletion:
    """Accumulates the chunks of a streamed chat completion into the body that an unstreamed call returns.

    The SDK's accumulator handles only OpenAI's own streams. Other servers repeat roles and ids (which it would
    concatenate), omit a call's index, and send usage before the last chunk.
    """

    def __init__(self) -> None:
        self._message: dict[str, Any] = {"content": [], "tool_calls": [], "reasoning_details": []}
        self._choice: dict[str, Any] = {"message": self._message}
        self._calls: dict[int | None, dict[str, Any]] = {}  # the latest tool call at each index
        self._announced = 0
        self.body: dict[str, Any] = {"choices": [self._choice]}

    @property
    def finished(self) -> bool:
        return "finish_reason" in self._choice

    def add(self, chunk: dict[str, Any]) -> str | None:
        """Add a chunk, and return its text: "" if it has only other output, and None if it has no output."""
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
        if not any(delta.get(key) for key in _OUTPUT_FIELDS):
            return None
        answer_text, _ = split_content(parts)
        return message_text({"content": answer_text or delta.get("refusal")})

    def new_complete_calls(self) -> list[ToolCall]:
        """Return the tool calls that have become complete since the last time, in order.

        No chunk marks the end of a call, so a call counts as complete once its arguments are a whole JSON object.
        """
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
        starts_new_call = index is None and not piece.get("id") and (piece.get("function") or {}).get("name")
        if known is None or has_other_id or starts_new_call:
            self._calls[index] = {}
            self._message["tool_calls"].append(self._calls[index])
        _merge(self._calls[index], piece)

    def _add_reasoning(self, piece: dict[str, Any]) -> None:
        details = self._message["reasoning_details"]
        continues_last = (
            details and "data" not in piece and all(details[-1].get(k) == piece.get(k) for k in ("type", "index"))
        )
        if continues_last:
            _merge(details[-1], piece)
        else:
            details.append(piece)


def _merge(whole: dict[str, Any], piece: dict[str, Any]) -> None:
    """Merge a streamed delta into `whole`. Text fields are concatenated, and other fields are replaced."""
    for key, value in piece.items():
        if isinstance(value, dict):
            _merge(whole.setdefault(key, {}), value)
        elif key in _CONCATENATED_FIELDS and isinstance(value, str):
            whole[key] = (whole.get(key) or "") + value
        elif value not in (None, ""):
            whole[key] = value


class OpenAIModel(HostedModel):
    """A model served by OpenAI's Chat Completions API, or by any compatible server.

    Args:
        name: The model's name at the server.
        base_url: The API's address. Defaults to OPENAI_BASE_URL, then to OpenAI's own.
        api_key: The API key. Defaults to OPENAI_API_KEY. For a local server that checks none, any text will do.
        params: Request parameters for this model only. They override the prompt's.
    """

    provider = "openai"
    default_url = "https://api.openai.com/v1"

    def _build_body(self, request: ModelRequest) -> dict[str, Any]:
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
            options = body.get("stream_options", {})  # the user sets None for a server that rejects them
            body["stream_options"] = None if options is None else {"include_usage": True} | options
            body["stream"] = True
        return body

    async def _exchange(self, body: dict[str, Any], relay: StreamRelay) -> ModelReply:
        import openai

        client = openai_client(self.base_url, self._key(), os.getpid())
        relay.start_clock()
        try:
            # The low-level `post` builds no typed objects, and bypasses instrumentations that cannot be suppressed.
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
            raise self._connection_error(error) from error
        except openai.APIError as error:
            raise model_error(None, error.body, {}) from error

    async def _read_stream(self, stream: AsyncStream[Any], relay: StreamRelay, request: dict[str, Any]) -> ModelReply:
        import httpx2
        import openai

        if "json" in stream.response.headers.get("content-type", ""):  # an error, or a server that cannot stream
            try:
                await stream.response.aread()
            except httpx2.RequestError as error:
                raise self._connection_error(error) from error
            reply = _read_reply(stream.response.json(), request, self._address)
            relay.output_received(message_text(reply.message))
            return reply
        completion = StreamedCompletion()
        try:
            async for chunk in stream:
                if (text := completion.add(chunk)) is not None:
                    relay.output_received(text)
                    for call in completion.new_complete_calls():
                        relay.call_received(call)
        except openai.APIConnectionError:
            if not completion.finished:  # once it has finished, only the usage can be lost
                raise
        if not completion.finished:
            raise self._truncated_stream_error()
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
    answer_text, thinking = reasoning.split_content(given.get("content"))
    message = assistant_message(answer_text or given.get("refusal") or (None if calls else ""), calls)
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
    """Return the dollars that OpenRouter reports for a call, or None if they are unknown.

    When the user brings their own key, the upstream provider's charge is added.
    """
    cost = usage.get("cost")
    if not isinstance(cost, int | float):
        return None
    if not usage.get("is_byok"):
        return cost
    upstream = (usage.get("cost_details") or {}).get("upstream_inference_cost")
    return cost + upstream if upstream else None


@functools.lru_cache(maxsize=32)
def openai_client(base_url: str, api_key: str, _process: int) -> AsyncOpenAI:
    """Return a shared SDK client. `_process` is part of the cache key, so that a forked child gets its own."""
    import openai

    # Turn off the SDK's own retries: the harness retries, and records a span for each attempt.
    return openai.AsyncOpenAI(
        base_url=base_url, api_key=api_key, max_retries=0, http_client=openai.DefaultAsyncHttpxClient()
    )
