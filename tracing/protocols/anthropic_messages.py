"""Anthropic's Messages API, at Anthropic, on Vertex AI, or at a compatible server."""

import itertools
import re
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar
from urllib.parse import quote, unquote

from ...core.jsontext import parse_or_keep, replace_surrogates, to_text
from ...core.messages import Message, ToolCall, assistant_message, message_text, tool_calls, tool_message
from ...core.usage import Usage
from .base import (
    Body,
    StreamReader,
    WireFault,
    WireProtocol,
    WireReply,
    WireRequest,
    finish_reason_of,
    new_id,
    tool_spec,
    with_value,
    without,
)
from .counts import UsageCounts
from .reasoning import ANTHROPIC_BLOCKS, THINKING_TYPES
from .sse import encode_event

DEFAULT_MAX_TOKENS = 8192  # the API requires a limit. This is the most that the SDK allows every model unstreamed.

_VERTEX_MODEL = re.compile(r"(?<=/publishers/anthropic/models/)(?!count-tokens:)[^/:]+(?=:(?:streamR|r)awPredict)")
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}
_STOP_REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens", "content_filter": "refusal"}
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
_STOP_FIELDS = ("stop_reason", "stop_sequence", "stop_details", "container")  # a stream sends these at the end
_ONE_CALL = "disable_parallel_tool_use"


class AnthropicMessages(WireProtocol):
    """The protocol of `POST /v1/messages`, and of `rawPredict` on Vertex AI.

    If a stream is cut off in the middle of a tool call's arguments, the body that is rebuilt from the stream has the
    partial JSON text as that call's `input`, instead of an object.
    """

    name = "anthropic-messages"
    provider = "anthropic"
    param_paths: ClassVar[Mapping[str, str | None]] = {
        "max_completion_tokens": "max_tokens",
        "stop": "stop_sequences",
        "reasoning_effort": "output_config.effort",
        **dict.fromkeys(("seed", "frequency_penalty", "presence_penalty", "logit_bias")),
    }

    def matches(self, path: str) -> bool:
        return path.endswith("/v1/messages") or (path.endswith("awPredict") and bool(_VERTEX_MODEL.search(path)))

    def accepts(self, url: str, body: Body) -> bool:
        return isinstance(body.get("messages"), list) and ("model" in body or "anthropic_version" in body)

    def read_request(self, url: str, body: Body) -> WireRequest:
        system = [{"role": "system", "content": _read_content(body["system"])}] if body.get("system") else []
        listed = body.get("tools") or ()
        own = [tool for tool in listed if "input_schema" in tool]
        params = without(body, "model", "messages", "system", "tools", "stream", "anthropic_version", "container")
        if built_in := [tool for tool in listed if "input_schema" not in tool]:
            params["tools"] = built_in
        config = params.pop("output_config", {})
        choice = params.pop("tool_choice", {})
        params |= without(
            {
                "stop": params.pop("stop_sequences", None),
                "reasoning_effort": config.get("effort"),
                "output_config": without(config, "effort", "format") or None,
                "tool_choice": _read_tool_choice(choice),
                "parallel_tool_calls": False if choice.get(_ONE_CALL) else None,
            }
        )
        container = body.get("container")
        return WireRequest(
            body.get("model") or (unquote(found[0]) if (found := _VERTEX_MODEL.search(url)) else ""),
            [*system, *(message for turn in body["messages"] for message in _read_turn(turn))],
            [tool_spec(tool["name"], tool.get("description"), tool["input_schema"]) for tool in own],
            params,
            stream=bool(body.get("stream")),
            output_schema=(config.get("format") or params.pop("output_format", {})).get("schema"),
            state=without({"container": container.get("id") if isinstance(container, dict) else container}),
            url=url,
            body=body,
        )

    def write_request(self, request: WireRequest) -> Body:
        system, turns = _write_messages(request.messages)
        converted = ("tool_choice", "parallel_tool_calls", *self.param_paths)
        body: Body = without(request.params, *converted) | request.state | {"model": request.model, "messages": turns}
        for name in converted:
            if (value := request.params.get(name)) is not None and self.param_paths.get(name) not in body:
                body = self.with_param("", body, name, value)
        body.setdefault("max_tokens", DEFAULT_MAX_TOKENS + body.get("thinking", {}).get("budget_tokens", 0))
        if request.tools:
            own = [without(tool, "parameters") | {"input_schema": tool["parameters"]} for tool in request.tools]
            body["tools"] = [*own, *body.get("tools", ())]
        if given := body.get("system"):
            system[:0] = [{"type": "text", "text": given}] if isinstance(given, str) else given
        if request.output_schema:
            body = with_value(body, "output_config.format", {"type": "json_schema", "schema": request.output_schema})
        return body | without({"system": system or None, "stream": request.stream or None})

    def read_reply(self, body: Body, request: WireRequest) -> WireReply:
        if not isinstance(body["content"], list):
            raise TypeError("the content is not a list")
        reason = body.get("stop_reason")
        return WireReply(
            _read_message(body["content"]),
            _read_usage(body),
            model=body.get("model"),
            id=body.get("id"),
            finish_reason=reason and _FINISH_REASONS.get(reason, reason),
            service_tier=_read_tier(body.get("usage") or {}, request.params),
            stop_reason=reason,
        )

    def write_reply(self, reply: WireReply, request: WireRequest) -> Body:
        usage, own_reason = reply.usage, reply.stop_reason or reply.finish_reason
        read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
        is_own = own_reason in (*_FINISH_REASONS, "pause_turn", "compaction")
        return {
            "id": reply.id or new_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": reply.model or request.model,
            "content": _blocks(reply.message | {"role": "assistant"}),
            "stop_reason": own_reason if is_own else _STOP_REASONS[finish_reason_of(reply)],
            "stop_sequence": None,
            "usage": {
                "input_tokens": max((usage.input_tokens or 0) - read - written, 0),
                "output_tokens": usage.output_tokens or 0,
                "cache_read_input_tokens": read,
                "cache_creation_input_tokens": written,
            },
        }

    def stream_reader(self, request: WireRequest) -> StreamReader:
        return _MessagesReader()

    def write_stream(self, body: Body, request: WireRequest) -> Iterator[bytes]:
        return (encode_event(event, event["type"]) for event in stream_events(body))

    def write_error(self, fault: WireFault) -> tuple[dict[str, str], Body]:
        status = fault.status or 500
        kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return {}, {"type": "error", "error": {"type": fault.code or kind, "message": fault.message}}

    def with_model(self, url: str, body: Body, model: str) -> tuple[str, Body]:
        on_vertex, count = _VERTEX_MODEL.subn(quote(model, safe="@"), url, count=1)
        return (on_vertex, body) if count else (url, body | {"model": model})

    def with_param(self, url: str, body: Body, name: str, value: Any) -> Body:
        choice = body.get("tool_choice") or {}
        if name == "parallel_tool_calls":
            changed = {"type": "auto"} | choice | {_ONE_CALL: True} if value is False else without(choice, _ONE_CALL)
            name, value = "tool_choice", changed or None
        elif name == "tool_choice" and value is not None:
            value = ({_ONE_CALL: True} if choice.get(_ONE_CALL) else {}) | _write_tool_choice(value)
        elif name == "stop":
            value = ([value] if isinstance(value, str) else value) or None
        return super().with_param(url, body, name, value)


class _MessagesReader(StreamReader):
    def __init__(self) -> None:
        super().__init__()
        self._head: Body = {}
        self._has_counts = False
        self._blocks: dict[int, Body] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}  # by the block's index and field

    def add(self, event: Body) -> str:
        kind = event.get("type")
        if kind == "content_block_delta":
            self.has_output = True
            return self._add_delta(event["index"], event["delta"])
        if kind == "message_start":
            self._head = dict(event["message"])
            self._blocks = dict(enumerate(self._head.get("content") or ()))
        elif kind == "content_block_start":
            block = self._blocks[event["index"]] = dict(event["content_block"])
            if block["type"] == "fallback":  # another model takes over
                self._head["model"] = block["to"]["model"]
            self._head.pop("incomplete_content", None)
        elif kind == "content_block_stop":
            self._close(event["index"], is_incomplete=bool(event.get("incomplete")))
        elif kind == "message_delta":
            usage = (self._head.get("usage") or {}) | without(event.get("usage") or {})  # the counts are cumulative
            self._head |= without(event, "type", "delta") | without(event["delta"]) | {"usage": usage}
            self._has_counts = True
        elif kind == "message_stop":
            self.finished = "content" in self._head
        elif kind == "error":
            self._head["error"] = event.get("error") or event
        return ""

    def body(self) -> Body:
        head = self._head
        if not self._has_counts:  # the opening event's count of output tokens is only a placeholder
            head = with_value(head, "usage.output_tokens", None)
        return head | {"content": [self._block(index) for index in sorted(self._blocks)]}

    def _add_delta(self, index: int, delta: Body) -> str:
        block, kind = self._blocks[index], delta["type"]
        if kind in ("text_delta", "thinking_delta", "input_json_delta"):
            field = kind.partition("_")[0]
            piece: str = delta["partial_json" if field == "input" else field]
            self._pieces.setdefault((index, field), []).append(piece)
            return piece if field == "text" else ""
        if kind == "citations_delta":
            block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
        else:  # a signature or a compaction, which comes whole
            block.update(without(delta, "type"))
        return ""

    def _block(self, index: int) -> Body:
        block = dict(self._blocks[index])
        for field in ("text", "thinking", "input"):
            if not (text := "".join(self._pieces.get((index, field), ()))):
                continue
            if field == "input":
                block[field] = parsed if isinstance(parsed := parse_or_keep(text), dict) else text
            else:
                block[field] = (block.get(field) or "") + text
        return block

    def _close(self, index: int, *, is_incomplete: bool) -> None:
        block = self._blocks[index] = self._block(index)
        written = "".join(self._pieces.pop((index, "input"), ()))
        for field in ("text", "thinking"):
            self._pieces.pop((index, field), None)
        if is_incomplete:
            del self._blocks[index]
            item = without(block, "id", "input", "signature") | {"type": f"incomplete_{block['type']}"}
            call = {"tool_use_id": block["id"], "partial_json": written} if "input" in block else {}
            self._head["incomplete_content"] = [item | call]
        elif block["type"] == "tool_use":
            self._complete_calls.append(ToolCall(block["id"], block["name"], written or to_text(block["input"])))


def stream_events(body: Body) -> Iterator[Body]:
    """Split the complete reply `body` into the events that Anthropic would send to stream it."""
    usage, stop = body.get("usage") or {}, {name: body[name] for name in _STOP_FIELDS if name in body}
    opening = without(body, "error", "incomplete_content") | dict.fromkeys(stop)
    yield {"type": "message_start", "message": opening | {"content": [], "usage": usage | {"output_tokens": 0}}}
    for index, block in enumerate(body["content"]):
        yield from _block_events(index, block)
        yield {"type": "content_block_stop", "index": index}
    for item in body.get("incomplete_content") or ():
        block = without(item, "tool_use_id", "partial_json") | {"type": item["type"].removeprefix("incomplete_")}
        call = {"id": item["tool_use_id"], "input": item["partial_json"]} if "tool_use_id" in item else {}
        yield from _block_events(len(body["content"]), block | call)
        yield {"type": "content_block_stop", "index": len(body["content"]), "incomplete": True}
    if body.get("error"):
        yield {"type": "error", "error": body["error"]}
    else:
        yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 0} | usage}
        yield {"type": "message_stop"}


def _block_events(index: int, block: Body) -> Iterator[Body]:
    """Yield the stream events for one content block: its start event, and then the deltas with its content."""
    empty: Body = {}
    deltas: list[Body] = []
    if block["type"] == "text":
        deltas = [{"type": "citations_delta", "citation": citation} for citation in block.get("citations") or ()]
        empty = {"text": "", "citations": []} if deltas else {"text": ""}
        deltas.append({"type": "text_delta", "text": block["text"]})
    elif block["type"] == "thinking":
        empty = {"thinking": "", "signature": ""}
        deltas = [{"type": f"{name}_delta", name: block[name]} for name in empty if block.get(name)]
    elif block["type"] == "compaction":
        empty = {name: None for name in ("content", "encrypted_content") if name in block}
        deltas = [{"type": "compaction_delta"} | {name: block[name] for name in empty}]
    elif "input" in block:
        empty, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": to_text(block["input"])}]
    yield {"type": "content_block_start", "index": index, "content_block": block | empty}
    for delta in deltas:
        yield {"type": "content_block_delta", "index": index, "delta": delta}


def _read_tool_choice(choice: Body) -> str | Body | None:
    if choice.get("type") == "tool":
        return {"type": "function", "function": {"name": choice["name"]}}
    return "required" if choice.get("type") == "any" else choice.get("type")


def _write_tool_choice(choice: str | Body) -> Body:
    if isinstance(choice, str):
        return {"type": "any" if choice == "required" else choice}
    return {"type": "tool", "name": choice["function"]["name"]} if "function" in choice else choice


def _read_turn(turn: Body) -> Iterator[Message]:
    """Convert one entry of Anthropic's `messages` to chat messages. Each tool result becomes a separate message."""
    role, content = turn["role"], turn["content"]
    if isinstance(content, str):
        yield {"role": role, "content": content}
    elif role == "assistant":
        yield _read_message(content)
    else:
        for is_result, blocks in itertools.groupby(content, lambda block: block["type"] == "tool_result"):
            if is_result:
                yield from (
                    tool_message(b["tool_use_id"], "") | {"content": _read_content(b.get("content") or "")}
                    for b in blocks
                )
            else:
                yield {"role": role, "content": _read_content(list(blocks))}


def _read_content(content: str | list[Body]) -> str | list[Body]:
    """Convert Anthropic's content blocks to chat completions content.

    The result is a string if the content is a single piece of text, and otherwise a list of parts.
    """
    if isinstance(content, str):
        return content
    return content[0]["text"] if [block["type"] for block in content] == ["text"] else list(map(_read_part, content))


def _read_part(block: Body) -> Body:
    source = block["source"] if block["type"] in ("image", "document") else {}
    url = (
        f"data:{source['media_type']};base64,{source['data']}" if source.get("type") == "base64" else source.get("url")
    )
    if not url:
        return without(block, "cache_control")
    if block["type"] == "image":
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "file", "file": {"file_data": url}}


def _write_messages(messages: list[Message]) -> tuple[list[Body], list[Body]]:
    """Convert chat messages to `(system, messages)`, the two fields of an Anthropic request.

    Only the system messages at the start go in `system`. A later one is sent as a user message, which keeps the prompt
    cache valid.
    """
    opening = list(itertools.takewhile(lambda message: message["role"] in ("system", "developer"), messages))
    turns: list[Body] = []
    for message in messages[len(opening) :]:
        role, blocks = "assistant" if message["role"] == "assistant" else "user", _blocks(message)
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        elif blocks:
            turns.append({"role": role, "content": blocks})
    return [block for message in opening for block in _blocks(message)], turns


def _read_message(blocks: list[Body]) -> Message:
    """Convert a reply's content blocks to a chat message.

    The original blocks are also stored in the message, unless all of them are plain text or tool calls.
    """
    text, calls = _text(blocks), _calls(blocks)
    message = assistant_message(text or (None if calls else ""), calls)
    if any(block["type"] not in ("text", "tool_use") or block.get("citations") for block in blocks):
        message[ANTHROPIC_BLOCKS] = blocks
    return message


def join_paused_turn(paused: Message, rest: Message) -> Message:
    """Merge `paused`, a reply that the provider paused midway, and its continuation `rest` into one message."""
    text, calls = message_text(paused) + message_text(rest), tool_calls(paused) + tool_calls(rest)
    whole = assistant_message(text or (None if calls else ""), calls)
    return paused | rest | whole | {ANTHROPIC_BLOCKS: _blocks(paused) + _blocks(rest)}


def _text(blocks: list[Body]) -> str:
    return "".join(block["text"] for block in blocks if block["type"] == "text")


def _calls(blocks: list[Body]) -> list[ToolCall]:
    return [ToolCall(b["id"], b["name"], to_text(b["input"])) for b in blocks if b["type"] == "tool_use"]


def _blocks(message: Message) -> list[Body]:
    """Convert one chat message to Anthropic's content blocks."""
    text = replace_surrogates(message_text(message))
    calls = tool_calls(message)
    if message["role"] == "tool":
        result = {"type": "tool_result", "tool_use_id": _safe_id(message["tool_call_id"]), "content": text}
        return [result | {"is_error": True} if text.startswith("Error: ") else result]
    original = message.get(ANTHROPIC_BLOCKS) or []
    if original and (_text(original), _calls(original)) == (text, calls):  # unedited, so send the original blocks
        return [block | {"input": {}} if isinstance(block.get("input"), str) else block for block in original]
    content = message.get("content")
    parts = content if isinstance(content, list) else [{"type": "text", "text": text}]
    return [
        *(block for block in original if block["type"] in THINKING_TYPES),
        # The API rejects blank text.
        *(_part(part) for part in parts if part["type"] != "text" or part["text"].strip()),
        *map(_tool_use, calls),
    ]


def _tool_use(call: ToolCall) -> Body:
    arguments = parse_or_keep(call.arguments)
    given = arguments if isinstance(arguments, dict) else {}
    return {"type": "tool_use", "id": _safe_id(call.id), "name": call.name, "input": given}


def _safe_id(call_id: str) -> str:
    """Replace the characters that Anthropic rejects in a tool call's id. An id from another provider may have them."""
    return re.sub("[^a-zA-Z0-9_-]", "_", call_id)


def _part(part: Body) -> Body:
    if part["type"] == "image_url":
        return {"type": "image", "source": _source(part["image_url"]["url"])}
    if part["type"] == "file" and "file_data" in part["file"]:
        return {"type": "document", "source": _source(part["file"]["file_data"])}
    return part


def _source(url: str) -> dict[str, str]:
    if inline := re.match("data:([^;,]+);base64,", url):
        return {"type": "base64", "media_type": inline[1], "data": url[inline.end() :]}
    return {"type": "url", "url": url}


def _read_usage(body: Body) -> Usage:
    """Read the usage of a reply from Anthropic's Messages API."""
    given = dict(body.get("usage") or {})
    # The top-level counts cover only ordinary iterations, and omit those of an advisor or a compaction.
    steps = {step.get("type") for step in given.pop("iterations", None) or ()} - {"message"}
    counts, problems = UsageCounts(given), [f"usage.iterations.{step}" for step in steps]
    uncached, read, written = (counts.take(f"{kind}input_tokens") for kind in ("", "cache_read_", "cache_creation_"))
    searches, fetches = (counts.take(f"server_tool_use.web_{kind}_requests") for kind in ("search", "fetch"))
    ran_code = any(block["type"].endswith("code_execution_tool_result") for block in body["content"])
    if ran_code and not (searches or fetches):  # it is free together with search or fetch
        problems.append("code execution is billed by the hour")
    counts.ignore("cache_creation.ephemeral_5m_input_tokens")
    usage = Usage(
        input_tokens=None if uncached is None else uncached + (read or 0) + (written or 0),
        output_tokens=counts.take("output_tokens"),
        cache_read_tokens=read,
        cache_write_tokens=written,
        cache_write_1h_tokens=counts.take("cache_creation.ephemeral_1h_input_tokens"),
        reasoning_tokens=counts.take("output_tokens_details.thinking_tokens"),
        web_searches=searches,
    )
    return counts.checked(usage, problems)


def _read_tier(usage: Body, params: Body) -> str | None:
    """Return the service tier that sets the price of an Anthropic call, or None if the call names none.

    A non-standard speed, tier and region are joined into one name, such as `fast+us`.
    """
    speed, region = (usage.get(name) or params.get(name) for name in ("speed", "inference_geo"))
    parts = (speed, usage.get("service_tier"), region)
    special = [str(part) for part in parts if part not in (None, "standard", "global", "not_available")]
    return "+".join(special) or usage.get("service_tier")
