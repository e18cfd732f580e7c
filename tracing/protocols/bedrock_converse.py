"""Amazon Bedrock's Converse API, which is the same for every model."""

import base64
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from ...core.errors import CheckreinError
from ...core.jsontext import parse_or_keep, to_json, to_text
from ...core.usage import Usage
from .aws_event_stream import encode_frame
from .base import (
    Body,
    StreamReader,
    WireReply,
    WireRequest,
    finish_reason_of,
    tool_spec,
    with_value,
    without,
)
from .bedrock_common import BedrockProtocol, FrameReader, family_of, is_streamed, model_of, tier_name
from .bedrock_messages import calls_in, read_message, read_turn, write_blocks, write_messages
from .counts import UsageCounts
from .fields import flat_params

_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "guardrail_intervened": "content_filter",
    "content_filtered": "content_filter",
}
_STOP_REASONS = {
    "stop": "end_turn",
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "content_filter": "content_filtered",
}
_STOP_FIELDS = ("stopReason", "additionalModelResponseFields")
_PADDING = "p"  # random text that hides an event's length


class BedrockConverse(BedrockProtocol):
    """The protocol of `POST /model/NAME/converse` and `/converse-stream`.

    If a stream is cut off in the middle of a tool call's arguments, the body that is rebuilt from the stream has the
    partial JSON text as that call's `input`, instead of an object.
    """

    name = "bedrock-converse"
    action = "converse"
    param_paths: ClassVar[Mapping[str, str | None]] = {
        "max_tokens": "inferenceConfig.maxTokens",
        "max_completion_tokens": "inferenceConfig.maxTokens",
        "temperature": "inferenceConfig.temperature",
        "top_p": "inferenceConfig.topP",
        "stop": "inferenceConfig.stopSequences",
        "stop_sequences": "inferenceConfig.stopSequences",
        "reasoning_effort": "outputConfig.effort",
        "service_tier": "serviceTier.type",
        "tool_choice": "toolConfig.toolChoice",
        "thinking": "additionalModelRequestFields.thinking",
        "top_k": "additionalModelRequestFields.top_k",
        **dict.fromkeys(("seed", "frequency_penalty", "presence_penalty", "logit_bias", "parallel_tool_calls")),
    }

    def accepts(self, url: str, body: Body) -> bool:
        return isinstance(body.get("messages"), list) or ":prompt/" in model_of(url)

    def read_request(self, url: str, body: Body) -> WireRequest:
        params = flat_params(without(body, "messages", "system", "schemaVersion"), self.param_paths)
        listed = params.pop("toolConfig", {}).get("tools") or ()
        own = [tool["toolSpec"] for tool in listed if "toolSpec" in tool]
        if built_in := [tool for tool in listed if "systemTool" in tool]:
            params["tools"] = built_in
        if choice := params.get("tool_choice"):
            params["tool_choice"] = _read_tool_choice(choice)
        text_format = params.get("outputConfig", {}).get("textFormat")
        turns: list[Body] = [{"role": "system", "content": body.get("system") or []}, *body.get("messages", ())]
        return WireRequest(
            model_of(url),
            [message for turn in turns for message in read_turn(turn["role"], turn["content"])],
            [tool_spec(tool["name"], tool.get("description"), tool["inputSchema"].get("json")) for tool in own],
            with_value(params, "outputConfig.textFormat", None),
            stream=is_streamed(url),
            output_schema=text_format and parse_or_keep(text_format["structure"]["jsonSchema"]["schema"]),
            url=url,
            body=body,
        )

    def write_request(self, request: WireRequest) -> Body:
        tools = [*map(_write_tool, request.tools), *request.params.get("tools", ())]
        has_status = family_of(request.model) in ("anthropic", "nova")
        system, turns = write_messages(request.messages, has_tools=bool(tools), has_status=has_status)
        if given := request.params.get("system"):
            system[:0] = [{"text": given}] if isinstance(given, str) else given
        body = without(request.params, "tools", *self.param_paths) | without(
            {"system": system or None, "messages": turns}
        )
        if tools:
            body = with_value(body, "toolConfig.tools", tools)
        for name, value in without(request.params).items():
            if name in self.param_paths:
                body = self.with_param("", body, name, value)
        if request.output_schema:
            structure = {"jsonSchema": {"name": "answer", "schema": to_json(request.output_schema)}}
            body = with_value(body, "outputConfig.textFormat", {"type": "json_schema", "structure": structure})
        return body

    def read_reply(self, body: Body, request: WireRequest) -> WireReply:
        reason, asked = body.get("stopReason"), request.params
        latency = (body.get("performanceConfig") or asked.get("performanceConfig") or {}).get("latency")
        return WireReply(
            read_message(body["output"]["message"]["content"]),
            _read_usage(body),
            model=((body.get("trace") or {}).get("promptRouter") or {}).get("invokedModelId"),
            finish_reason=reason and _FINISH_REASONS.get(reason, reason),
            service_tier=tier_name((body.get("serviceTier") or {}).get("type") or asked.get("service_tier"), latency),
            stop_reason=reason,
        )

    def write_reply(self, reply: WireReply, request: WireRequest) -> Body:
        usage, own_reason = reply.usage, reply.stop_reason or reply.finish_reason
        read, written, received = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0, usage.output_tokens or 0
        uncached = max((usage.input_tokens or 0) - read - written, 0)
        is_own = own_reason in (*_FINISH_REASONS, "malformed_model_output", "malformed_tool_use")
        return {
            "output": {"message": {"role": "assistant", "content": write_blocks(reply.message)}},
            "stopReason": own_reason if is_own else _STOP_REASONS[finish_reason_of(reply)],
            "usage": {
                "inputTokens": uncached,
                "outputTokens": received,
                "totalTokens": uncached + read + written + received,
                "cacheReadInputTokens": read,
                "cacheWriteInputTokens": written,
            },
            "metrics": {"latencyMs": 0},
        }

    def stream_reader(self, request: WireRequest) -> StreamReader:
        return _ConverseReader()

    def write_stream(self, body: Body, request: WireRequest) -> Iterator[bytes]:
        return map(encode_frame, stream_events(self.split_headers(body)[1]))

    def with_param(self, url: str, body: Body, name: str, value: Any) -> Body:
        if name == "tool_choice" and value is not None:
            if not (body.get("toolConfig") or {}).get("tools"):
                return body  # the API rejects a choice without tools
            value = _write_tool_choice(value)
        elif name == "stop":
            value = ([value] if isinstance(value, str) else value) or None
        return super().with_param(url, body, name, value)


class _StreamedBlock:
    """One content block of a streamed reply."""

    def __init__(self, start: Body) -> None:
        self._start = start
        self._deltas: dict[str, list[Any]] = {}  # by the kind of delta

    def add(self, delta: Body) -> None:
        for kind, piece in delta.items():
            self._deltas.setdefault(kind, []).append(piece)

    def whole(self) -> Body:
        start, deltas = self._start, self._deltas
        if "toolUse" in start:
            text = "".join(piece.get("input") or "" for piece in deltas.get("toolUse", ())) or "{}"
            parsed = parse_or_keep(text)
            return {"toolUse": start["toolUse"] | {"input": parsed if isinstance(parsed, dict) else text}}
        if "toolResult" in start:
            content = [block for piece in deltas.get("toolResult", ()) for block in piece]
            return {"toolResult": start["toolResult"] | {"content": content}}
        if "image" in start:
            sources = [piece["source"] for piece in deltas.get("image", ()) if "source" in piece]
            source = {"bytes": data} if (data := _joined_bytes(sources, "bytes")) else next(iter(sources), {})
            return {"image": start["image"] | {"source": source}}
        if pieces := deltas.get("reasoningContent"):
            if redacted := _joined_bytes(pieces, "redactedContent"):
                return {"reasoningContent": {"redactedContent": redacted}}
            text, signature = ("".join(piece.get(name) or "" for piece in pieces) for name in ("text", "signature"))
            return {"reasoningContent": {"reasoningText": without({"text": text, "signature": signature or None})}}
        said = {"text": "".join(deltas.get("text", ()))}
        return (
            {"citationsContent": {"content": [said], "citations": deltas["citation"]}} if "citation" in deltas else said
        )


class _ConverseReader(FrameReader):
    def __init__(self) -> None:
        super().__init__()
        self._head: Body = {}
        self._blocks: dict[int, _StreamedBlock] = {}

    def add(self, event: Body) -> str:
        if piece := event.get("contentBlockDelta"):
            self.has_output = True
            if (index := piece.get("contentBlockIndex", 0)) not in self._blocks:  # text has no start event
                self._blocks[index] = _StreamedBlock({})
            self._blocks[index].add(piece["delta"])
            return piece["delta"].get("text") or ""
        if piece := event.get("contentBlockStart"):
            self._blocks[piece.get("contentBlockIndex", 0)] = _StreamedBlock(piece.get("start") or {})
        elif (piece := event.get("contentBlockStop")) and (
            block := self._blocks.get(piece.get("contentBlockIndex", 0))
        ):
            whole = block.whole()
            if isinstance(whole.get("toolUse", {}).get("input"), dict):
                self._complete_calls += calls_in([whole])
        elif piece := event.get("messageStop") or event.get("metadata"):
            self._head |= without(piece, _PADDING)
            self.finished = "stopReason" in self._head
        elif "error" in event:
            self._head["error"] = event["error"]
        return ""

    def body(self) -> Body:
        content = [self._blocks[index].whole() for index in sorted(self._blocks)]
        return {"output": {"message": {"role": "assistant", "content": content}}} | self._head


def stream_events(body: Body) -> Iterator[Body]:
    """Split the complete reply `body` into the events that Bedrock would send to stream it."""
    yield {"messageStart": {"role": "assistant"}}
    for index, block in enumerate(body["output"]["message"]["content"]):
        start, deltas = _split_block(block)
        if start:
            yield {"contentBlockStart": {"start": start, "contentBlockIndex": index}}
        for delta in deltas:
            yield {"contentBlockDelta": {"delta": delta, "contentBlockIndex": index}}
        yield {"contentBlockStop": {"contentBlockIndex": index}}
    if body.get("error"):
        yield {"error": body["error"]}
        return
    yield {"messageStop": {name: body[name] for name in _STOP_FIELDS if name in body}}
    if metadata := without(body, "output", *_STOP_FIELDS):
        yield {"metadata": metadata}


def _split_block(block: Body) -> tuple[Body, list[Body]]:
    """Split a content block into `(start, deltas)`, the payloads of the events that stream it.

    `start` is empty if the block needs no start event.
    """
    kind, value = next(iter(block.items()))
    if kind == "toolUse":
        return {kind: without(value, "input")}, [{kind: {"input": to_text(value["input"])}}]
    if kind == "toolResult":
        return {kind: without(value, "content")}, [{kind: value["content"]}]
    if kind == "image":
        return {kind: {"format": value["format"]}}, [{kind: without(value, "format")}]
    if kind == "reasoningContent":
        return {}, [{kind: {name: piece}} for name, piece in value.get("reasoningText", value).items()]
    if kind == "citationsContent":
        return {}, [*value.get("content", ()), *({"citation": citation} for citation in value.get("citations", ()))]
    return {}, [block]


def _joined_bytes(pieces: list[Body], name: str) -> str:
    """Concatenate the base64 data in the field `name` of each of `pieces`, and return it as one base64 string."""
    texts: list[str] = [piece[name] for piece in pieces if piece.get(name)]
    return texts[0] if len(texts) == 1 else base64.b64encode(b"".join(map(base64.b64decode, texts))).decode()


def _write_tool(tool: Body) -> Body:
    described = {"name": tool["name"], "description": tool.get("description") or None}  # it may not be empty
    return {"toolSpec": without(described) | {"inputSchema": {"json": tool["parameters"]}}}


def _read_tool_choice(choice: Body) -> str | Body:
    if "tool" in choice:
        return {"type": "function", "function": {"name": choice["tool"]["name"]}}
    return "required" if "any" in choice else "auto"


def _write_tool_choice(choice: str | Body) -> Body:
    if choice == "none":
        raise CheckreinError('Bedrock has no tool_choice "none". Give the model no tools instead.')
    if isinstance(choice, str):
        return {"any" if choice == "required" else choice: {}}
    return {"tool": {"name": choice["function"]["name"]}} if "function" in choice else choice


def _read_usage(body: Body) -> Usage:
    given = body.get("usage") or {}
    by_ttl = {detail["ttl"]: detail["inputTokens"] for detail in given.get("cacheDetails") or ()}
    counts = UsageCounts(given | {"cacheDetails": by_ttl})
    uncached, received, total = map(counts.take, ("inputTokens", "outputTokens", "totalTokens"))
    read, written = (
        counts.take(f"cache{kind}InputTokens", f"cache{kind}InputTokenCount") for kind in ("Read", "Write")
    )
    sent, problems = None if uncached is None else uncached + (read or 0) + (written or 0), []
    if total and sent is not None and received is not None and total != sent + received:
        problems.append("usage.totalTokens is not the sum of its parts")
    uses = (block.get("toolUse") or {} for block in body["output"]["message"]["content"])
    own_tools = {use["name"] for use in uses if use.get("type") == "server_tool_use"}
    problems += [f"no count for the provider's tool {name}" for name in own_tools]
    counts.ignore("cacheDetails.5m")
    return counts.checked(Usage(sent, received, read, written, counts.take("cacheDetails.1h")), problems)
