"""OpenAI's Chat Completions API, which most other servers speak too."""

import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from ...core.jsontext import parse_or_keep
from ...core.messages import Message, ToolCall, assistant_message, message_text, tool_calls
from ...core.usage import Usage
from .base import (
    Body,
    StreamReader,
    WireFault,
    WireReply,
    WireRequest,
    finish_reason_of,
    new_id,
    tool_spec,
    with_value,
    without,
)
from .counts import UsageCounts
from .openai_common import OpenAIProtocol, model_of, read_bill
from .reasoning import CHAT_FIELDS, CHAT_PARTS, NATIVE_KEYS, THINKING_TYPES
from .sse import encode_event

_TEXT_FIELDS = frozenset(
    (
        "refusal",
        "reasoning",
        "reasoning_content",
        "arguments",
        "input",
        "text",
        "summary",
        "signature",
        "transcript",
        "data",
    )
)  # a stream sends these in pieces
_OUTPUT_FIELDS = ("content", "refusal", "tool_calls", "reasoning", "reasoning_content", "reasoning_details", "audio")
_LIMITS = ("max_tokens", "max_completion_tokens")
_OPENAI_HOST = re.compile(r"https://[^/]*(api\.openai\.com|\.openai\.azure\.com)/")


class OpenAIChat(OpenAIProtocol):
    """The protocol of `POST /chat/completions`."""

    name = "openai-chat"

    def matches(self, path: str) -> bool:
        return path.endswith("/chat/completions")

    def accepts(self, url: str, body: Body) -> bool:
        return isinstance(body.get("messages"), list)

    def read_request(self, url: str, body: Body) -> WireRequest:
        params = without(body, "model", "messages", "tools", "stream", "stream_options")
        if "max_completion_tokens" in params:
            params["max_tokens"] = params.pop("max_completion_tokens")
        listed = body.get("tools") or ()
        if built_in := [tool for tool in listed if "function" not in tool]:
            params["tools"] = built_in
        functions = [tool["function"] for tool in listed if "function" in tool]
        if schema := (params.get("response_format", {}).get("json_schema") or {}).get("schema"):
            del params["response_format"]
        return WireRequest(
            model_of(url, body),
            list(body["messages"]),
            [tool_spec(each["name"], each.get("description"), each.get("parameters")) for each in functions],
            params,
            stream=bool(body.get("stream")),
            output_schema=schema,
            url=url,
            body=body,
        )

    def write_request(self, request: WireRequest) -> Body:
        body: Body = request.params | {"model": request.model, "messages": list(map(_write_message, request.messages))}
        if request.tools:
            own = [{"type": "function", "function": tool} for tool in request.tools]
            body["tools"] = [*own, *body.get("tools", ())]
        if request.output_schema:
            described = {"name": "answer", "schema": request.output_schema}
            body["response_format"] = {"type": "json_schema", "json_schema": described}
        if request.stream:
            options = body.get("stream_options", {})  # the user sets None for a server that rejects them
            body["stream_options"] = None if options is None else {"include_usage": True} | options
            body["stream"] = True
        return body

    def read_reply(self, body: Body, request: WireRequest) -> WireReply:
        choice = body["choices"][0]
        given = choice.get("message") or {}
        return WireReply(
            _read_message(given),
            _read_usage(body, request),
            model=body.get("model"),
            id=body.get("id"),
            finish_reason="content_filter" if given.get("refusal") else choice.get("finish_reason"),
            service_tier=body.get("service_tier") or request.params.get("service_tier"),
            billed_usd=read_bill(body.get("usage") or {}),
            reasoned=bool(given.get("reasoning")),
        )

    def write_reply(self, reply: WireReply, request: WireRequest) -> Body:
        usage, text = reply.usage, message_text(reply.message)
        sent, received = usage.input_tokens or 0, usage.output_tokens or 0
        content = text or (None if reply.message.get("tool_calls") else "")
        message = _write_message(reply.message | {"role": "assistant", "content": content})
        cached = {"cached_tokens": usage.cache_read_tokens, "cache_write_tokens": usage.cache_write_tokens}
        return {
            "id": reply.id or new_id("chatcmpl-"),
            "object": "chat.completion",
            "created": int(time.time()),
            "model": reply.model or request.model,
            "choices": [{"index": 0, "message": message, "finish_reason": finish_reason_of(reply)}],
            "usage": {
                "prompt_tokens": sent,
                "completion_tokens": received,
                "total_tokens": sent + received,
                "prompt_tokens_details": {"cached_tokens": 0} | without(cached),
                "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
            },
        }

    def stream_reader(self, request: WireRequest) -> StreamReader:
        return _ChatReader()

    def write_stream(self, body: Body, request: WireRequest) -> Iterator[bytes]:
        head = without(body, "choices", "usage", "error") | {"object": "chat.completion.chunk"}
        chunks = [head | {"choices": [piece]} for choice in body["choices"] for piece in _split_choice(choice)]
        if usage := body.get("usage"):
            # A client that did not ask for the usage expects a choice in every chunk.
            if (request.body.get("stream_options") or {}).get("include_usage") or not chunks:
                chunks.append(head | {"choices": []})
            chunks[-1]["usage"] = usage
        yield from map(encode_event, chunks)
        yield encode_event({"error": body["error"]} if body.get("error") else "[DONE]")

    def read_error(self, status: int, body: Any, headers: Mapping[str, str] | None = None) -> WireFault | None:
        choices = body.get("choices") if isinstance(body, dict) else None
        first = choices[0] if choices and isinstance(choices, list) else None  # OpenRouter may put the error there
        return super().read_error(status, body) or super().read_error(status, first)

    def with_param(self, url: str, body: Body, name: str, value: Any) -> Body:
        if name not in _LIMITS:
            return with_value(body, name, value)
        # OpenAI's reasoning models reject `max_tokens`, which is the only name that some other servers know.
        if "max_completion_tokens" in body or _OPENAI_HOST.match(url):
            name = "max_completion_tokens"
        return with_value({key: kept for key, kept in body.items() if key not in _LIMITS}, name, value)


class _Pieces(list[str]):
    """The fragments of a string that is still being streamed. They are joined only once, when the stream ends."""


class _StreamedChoice:
    """Collects one of the `choices` of a streamed chat completion.

    The OpenAI SDK's accumulator is not used, because it handles only OpenAI's own streams. Other servers repeat roles
    and ids, which that accumulator would concatenate. They may also omit a tool call's index, or send the usage before
    the last chunk.
    """

    def __init__(self, index: int) -> None:
        self.fields: Body = {"index": index, "finish_reason": None}
        self.calls: list[Body] = []
        self._message: Body = {"role": "assistant"}
        self._content: list[Any] = []
        self._latest_calls: dict[int | None, Body] = {}  # by index

    def add(self, piece: Body) -> str:
        """Add `piece`, this choice's entry in one chunk. Return the answer text that it adds, without any reasoning."""
        for key, value in piece.items():
            if value and key not in ("delta", "message", "index"):
                _merge(self.fields, {key: value})
        text = ""
        for key, value in (piece.get("delta") or {}).items():
            if not value:
                continue
            if key == "content":
                self._content += value if isinstance(value, list) else [value]
                text += value if isinstance(value, str) else message_text({"content": _split_content(value)[0]})
            elif key == "tool_calls":
                for call in value:
                    self._add_call(call)
            elif key == "reasoning_details":
                for detail in value:
                    self._add_reasoning(detail)
            else:
                _merge(self._message, {key: value})
                text += value if key == "refusal" else ""
        return text

    def whole(self) -> Body:
        parts = self._content
        is_text = all(isinstance(part, str) for part in parts)
        message = self._message | {"content": ("".join(parts) or None) if is_text else _as_parts(parts)}
        if self.calls:
            message["tool_calls"] = [{"type": "function"} | without(call, "index") for call in self.calls]
        whole: Body = _joined(self.fields | {"message": message})
        return whole

    def _add_call(self, piece: Body) -> None:
        index = piece.get("index")
        known = self._latest_calls.get(index)
        has_other_id = known and piece.get("id") and known.get("id") not in (None, piece["id"])
        starts_new_call = index is None and not piece.get("id") and (piece.get("function") or {}).get("name")
        if known is None or has_other_id or starts_new_call:
            self._latest_calls[index] = {}
            self.calls.append(self._latest_calls[index])
        _merge(self._latest_calls[index], piece)

    def _add_reasoning(self, piece: Body) -> None:
        details = self._message.setdefault("reasoning_details", [])
        if not details or "data" in piece or any(details[-1].get(k) != piece.get(k) for k in ("type", "index")):
            details.append({key: value for key, value in piece.items() if value in (None, "")})
        _merge(details[-1], piece)


class _ChatReader(StreamReader):
    def __init__(self) -> None:
        super().__init__()
        self._head: Body = {}
        self._choices = {0: _StreamedChoice(0)}
        self._announced = 0

    def add(self, event: Body) -> str:
        for key, value in event.items():
            if value:
                self._head[key] = value
        text = ""
        for piece in event.get("choices") or ():
            if (index := piece.get("index") or 0) not in self._choices:
                self._choices[index] = _StreamedChoice(index)
            added = self._choices[index].add(piece)
            text += added if index == 0 else ""
            if not self.has_output:
                self.has_output = any(map((piece.get("delta") or {}).get, _OUTPUT_FIELDS))
            if piece.get("finish_reason"):
                self.finished = all(choice.fields["finish_reason"] for choice in self._choices.values())
        return text

    def body(self) -> Body:
        choices = [self._choices[index].whole() for index in sorted(self._choices)]
        return without(self._head, "obfuscation") | {"object": "chat.completion", "choices": choices}

    def new_calls(self) -> list[ToolCall]:
        # No chunk marks the end of a call, so a call counts as complete once its arguments are a whole JSON object.
        whole = []
        for call in self._choices[0].calls[self._announced :]:
            name, pieces = (call.get("function", {}).get(key) for key in ("name", "arguments"))
            if not (name and isinstance(pieces, _Pieces) and pieces[-1].rstrip().endswith("}")):
                break
            if not isinstance(parse_or_keep(text := "".join(pieces)), dict):
                break
            whole.append(ToolCall(call.get("id") or "", name, text))
        self._announced += len(whole)
        return whole


def _merge(whole: Body, piece: Body) -> None:
    """Merge a streamed delta into `whole`. Text fields and lists are concatenated, and other fields are replaced."""
    for key, value in piece.items():
        if isinstance(value, dict):
            whole[key] = whole.get(key) or {}
            _merge(whole[key], value)
        elif isinstance(value, list) or (key in _TEXT_FIELDS and isinstance(value, str)):
            is_text = isinstance(value, str)
            whole[key] = whole.get(key) or (_Pieces() if is_text else [])
            whole[key] += [value] if is_text else value
        elif value not in (None, ""):
            whole[key] = value


def _joined(value: Any) -> Any:
    if isinstance(value, _Pieces):
        return "".join(value)
    if isinstance(value, dict):
        return {key: _joined(item) for key, item in value.items()}
    return list(map(_joined, value)) if isinstance(value, list) else value


def _split_choice(choice: Body) -> Iterator[Body]:
    """Split one choice of a complete reply into the pieces that a stream would send.

    In order, the pieces hold the role and any reasoning, the text, each tool call, and the finish reason.
    """
    message, open_choice = choice.get("message") or {}, {"index": choice.get("index", 0), "finish_reason": None}
    late = {key: message[key] for key in ("content", "refusal", "annotations") if message.get(key)}
    opening = {"role": "assistant"} | without(message, "tool_calls", *late)
    yield open_choice | {"delta": opening}
    if late:
        yield open_choice | {"delta": late, "logprobs": choice.get("logprobs")}
    for index, call in enumerate(message.get("tool_calls") or ()):
        yield open_choice | {"delta": {"tool_calls": [call | {"index": index}]}}
    yield open_choice | without(choice, "message", "logprobs") | {"delta": {}}


def _read_message(given: Body) -> Message:
    functions = [each for each in given.get("tool_calls") or () if each.get("function") or each.get("custom")]
    calls = [replace(call, id=call.id or new_id("call_")) for call in tool_calls({"tool_calls": functions})]
    text, thinking = _split_content(given.get("content"))
    message = assistant_message(text or given.get("refusal") or (None if calls else ""), calls)
    if thinking:
        message[CHAT_PARTS] = thinking
    for source, kept in ((given, message), *zip(functions, message.get("tool_calls", ()), strict=True)):
        kept.update({key: source[key] for key in CHAT_FIELDS if source.get(key)})
    return message


def _write_message(message: Message) -> Message:
    written = {key: value for key, value in message.items() if key != CHAT_PARTS and key not in NATIVE_KEYS}
    if parts := message.get(CHAT_PARTS):
        written["content"] = [*parts, *([{"type": "text", "text": text}] if (text := message_text(message)) else ())]
    return written


def _split_content(content: Any) -> tuple[Any, list[Body]]:
    """Split a reply's content into its visible part (a string, if it is all text) and its thinking parts."""
    if not isinstance(content, list):
        return content, []
    parts = _as_parts(content)
    visible = [part for part in parts if part.get("type") not in THINKING_TYPES]
    thinking = [part for part in parts if part.get("type") in THINKING_TYPES]
    return "".join(part["text"] for part in visible) if all("text" in part for part in visible) else visible, thinking


def _as_parts(content: list[Any]) -> list[Body]:
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in content]


def _read_usage(body: Body, request: WireRequest) -> Usage:
    """Read the usage of a chat completion, from OpenAI or a compatible server."""
    counts, problems = UsageCounts(body.get("usage") or {}), []
    model = str(body.get("model") or request.model).lower()
    prompt, completion = "prompt_tokens_details.", "completion_tokens_details."
    sent, received, total = map(counts.take, ("prompt_tokens", "completion_tokens", "total_tokens"))
    reasoning = counts.take(completion + "reasoning_tokens", "reasoning_tokens")
    if total and sent is not None and received is not None and (surplus := total - sent - received):
        # xAI and Gemini leave thinking out of the completion, and Gemini shows it in the total alone.
        if surplus > 0 and not reasoning and "gemini" in model:
            reasoning = surplus
        received += max(surplus, 0)
        problems += ["usage.total_tokens is not the sum of its parts"] * (surplus != reasoning)
    searches = counts.take(
        *(prefix + "web_search_requests" for prefix in ("server_tool_use_details.", "server_tool_use.", prompt))
    )
    if searches is None and ("web_search_options" in request.params or re.search(r"-search-(preview|api)", model)):
        searches = 1  # these models search once for each call, and do not report it
    if searches is None:
        kinds = {str(tool.get("type")) for tool in request.params.get("tools") or ()} - {"function", "custom"}
        problems += [f"no count for the provider's tool {kind}" for kind in kinds]
    counts.ignore(prompt + "text_tokens", completion + "text_tokens", "prompt_cache_miss_tokens")
    counts.ignore(completion + "accepted_prediction_tokens", completion + "rejected_prediction_tokens")
    usage = Usage(
        input_tokens=sent,
        output_tokens=received,
        cache_read_tokens=counts.take(
            prompt + "cached_tokens",
            *("prompt_cache_hit_tokens", "cached_tokens", "num_cached_tokens", "cache_read_input_tokens"),
        ),
        cache_write_tokens=counts.take(
            prompt + "cache_write_tokens", prompt + "cache_creation_tokens", "cache_creation_input_tokens"
        ),
        reasoning_tokens=reasoning,
        input_audio_tokens=counts.take(prompt + "audio_tokens"),
        output_audio_tokens=counts.take(completion + "audio_tokens"),
        input_image_tokens=counts.take(prompt + "image_tokens"),
        output_image_tokens=counts.take(completion + "image_tokens"),
        web_searches=searches,
    )
    return counts.checked(usage, problems)
