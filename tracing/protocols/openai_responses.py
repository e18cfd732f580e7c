"""OpenAI's Responses API."""

import itertools
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from ...core.jsontext import to_text
from ...core.messages import Message, ToolCall, assistant_message, message_text, tool_calls
from ...core.usage import Usage
from .base import Body, StreamReader, WireReply, WireRequest, finish_reason_of, new_id, tool_spec, with_value, without
from .counts import UsageCounts
from .openai_common import OpenAIProtocol, model_of, read_bill
from .reasoning import RESPONSES_ITEMS
from .sse import encode_event

CHAT_ONLY_PARAMS = (
    *("stop", "seed", "n", "frequency_penalty", "presence_penalty", "logit_bias", "logprobs"),
    *("audio", "modalities", "prediction", "web_search_options"),
)

_CALL_FIELDS = {"function_call": "arguments", "custom_tool_call": "input"}  # where each kind of call has its input
_CALL_EVENTS = {"function_call": "function_call_arguments", "custom_tool_call": "custom_tool_call_input"}
_PART_FIELDS = {"output_text": "text", "refusal": "refusal", "reasoning_text": "text", "summary_text": "text"}
_INCOMPLETE_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter"}
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_CHARGED_WITHOUT_COUNT = ("code_interpreter_call", "image_generation_call")


class OpenAIResponses(OpenAIProtocol):
    """The protocol of `POST /responses`.

    A request's `state` may have `previous_response_id`, `conversation`, `prompt` (the id of a stored prompt) and
    `item_reference` (ids separated by commas).
    """

    name = "openai-responses"
    param_paths: ClassVar[Mapping[str, str | None]] = {
        "max_tokens": "max_output_tokens",
        "max_completion_tokens": "max_output_tokens",
        "reasoning_effort": "reasoning.effort",
        "verbosity": "text.verbosity",
        "response_format": "text.format",
        **dict.fromkeys(CHAT_ONLY_PARAMS),
    }

    def matches(self, path: str) -> bool:
        return path.endswith("/responses")

    def accepts(self, url: str, body: Body) -> bool:
        has_input = not body.keys().isdisjoint(("input", "instructions", "previous_response_id", "conversation"))
        return bool(has_input and model_of(url, body)) or (
            isinstance(body.get("prompt"), dict) and "id" in body["prompt"]
        )

    def read_request(self, url: str, body: Body) -> WireRequest:
        given = body.get("input") or []
        items = [{"role": "user", "content": given}] if isinstance(given, str) else given
        system = [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
        listed = body.get("tools") or ()
        own = [tool for tool in listed if tool["type"] == "function"]
        params = without(body, "model", "input", "instructions", "stream", "stream_options", "tools")
        state = {
            "previous_response_id": params.pop("previous_response_id", None),
            "conversation": _id_of(params.pop("conversation", None)),
            "prompt": _id_of(params.get("prompt")),
            "item_reference": ",".join(item["id"] for item in items if _is_reference(item)) or None,
        }
        reasoning, text = params.pop("reasoning", {}), params.pop("text", {})
        form, choice = text.get("format") or {}, params.get("tool_choice")
        if isinstance(choice, dict) and choice.get("type") == "function":
            params["tool_choice"] = {"type": "function", "function": {"name": choice["name"]}}
        params |= without(
            {
                "max_tokens": params.pop("max_output_tokens", None),
                "reasoning_effort": reasoning.get("effort"),
                "reasoning": without(reasoning, "effort") or None,
                "verbosity": text.get("verbosity"),
                "response_format": None if "schema" in form else form or None,
                "tools": [tool for tool in listed if tool["type"] != "function"] or None,
            }
        )
        return WireRequest(
            model_of(url, body),
            [*system, *_read_input(items)],
            [tool_spec(tool["name"], tool.get("description"), tool.get("parameters")) for tool in own],
            params,
            stream=bool(body.get("stream")),
            output_schema=form.get("schema"),
            state=without(state),
            url=url,
            body=body,
        )

    def write_request(self, request: WireRequest) -> Body:
        converted = ("tool_choice", *self.param_paths)
        body = without(request.params, *converted) | without(request.state, "prompt", "item_reference")
        for name in converted:
            if (value := request.params.get(name)) is not None:
                body = self.with_param("", body, name, value)
        body |= {"model": request.model, "input": [item for each in request.messages for item in _write_input(each)]}
        if request.tools:
            # Unless it is told otherwise, the API makes a tool's optional parameters required.
            own = [{"type": "function", "strict": False} | tool for tool in request.tools]
            body["tools"] = [*own, *body.get("tools", ())]
        if schema := request.output_schema:
            form = {"type": "json_schema", "name": "answer", "schema": schema, "strict": False}
            body = with_value(body, "text.format", form)
        return body | {"stream": True} if request.stream else body

    def read_reply(self, body: Body, request: WireRequest) -> WireReply:
        items, status = body["output"], body.get("status") or "completed"
        message = _read_message(items)
        if status == "incomplete":
            cause = (body.get("incomplete_details") or {}).get("reason") or status
            reason = "length" if cause == "max_output_tokens" else cause
        elif any(part.get("type") == "refusal" for item in items for part in _parts(item)):
            reason = "content_filter"
        elif status == "completed":
            reason = "tool_calls" if "tool_calls" in message else "stop"
        else:
            reason = status
        return WireReply(
            message,
            _read_usage(body),
            model=body.get("model"),
            id=body.get("id"),
            finish_reason=reason,
            service_tier=body.get("service_tier") or request.params.get("service_tier"),
            billed_usd=read_bill(body.get("usage") or {}),
        )

    def write_reply(self, reply: WireReply, request: WireRequest) -> Body:
        usage, cause = reply.usage, _INCOMPLETE_REASONS.get(finish_reason_of(reply))
        sent, received = usage.input_tokens or 0, usage.output_tokens or 0
        return {
            "id": reply.id or new_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "model": reply.model or request.model,
            "status": "incomplete" if cause else "completed",
            "error": None,
            "incomplete_details": {"reason": cause} if cause else None,
            "output": _original_items(reply.message) or list(_write_output(reply.message)),
            "parallel_tool_calls": request.params.get("parallel_tool_calls", True),
            "previous_response_id": request.state.get("previous_response_id"),
            "tool_choice": request.body.get("tool_choice") or "auto",
            "tools": request.body.get("tools") or [],
            "usage": {
                "input_tokens": sent,
                "output_tokens": received,
                "total_tokens": sent + received,
                "input_tokens_details": {
                    "cached_tokens": usage.cache_read_tokens or 0,
                    "cache_write_tokens": usage.cache_write_tokens or 0,
                },
                "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
            },
        }

    def stream_reader(self, request: WireRequest) -> StreamReader:
        return _ResponsesReader()

    def write_stream(self, body: Body, request: WireRequest) -> Iterator[bytes]:
        for number, event in enumerate(_stream_events(body)):
            yield encode_event(event | {"sequence_number": number}, event["type"])

    def with_param(self, url: str, body: Body, name: str, value: Any) -> Body:
        if name in ("tool_choice", "response_format") and isinstance(value, dict):
            kind = value.get("type", "")
            value = without(value, kind) | value.get(kind, {})  # chat completions nests the fields under the type
        return super().with_param(url, body, name, value)


class _ResponsesReader(StreamReader):
    """Joins the events of a streamed Responses API reply.

    The last event holds the whole response. Earlier events are kept in case the stream is cut off before that one.
    """

    def __init__(self) -> None:
        super().__init__()
        self._response: Body = {}
        self._items: dict[int, Body] = {}
        self._pieces: dict[int, list[str]] = {}  # the text or the input of each unfinished item

    def add(self, event: Body) -> str:
        kind = event.get("type") or ""
        if kind.endswith(".delta"):
            self.has_output = True
            piece: str = event["delta"]
            self._pieces.setdefault(event.get("output_index", 0), []).append(piece)
            return piece if kind in ("response.output_text.delta", "response.refusal.delta") else ""
        if kind in ("response.output_item.added", "response.output_item.done") and (item := event.get("item")):
            self._items[event["output_index"]] = item
            if kind.endswith("done"):
                self.has_output = True
                self._pieces.pop(event["output_index"], None)
                if item.get("status") != "incomplete":
                    self._complete_calls += _calls([item])
        elif kind == "error" or event.get("error"):
            error = event.get("error") or without(event, "type", "sequence_number")
            self._response = self._response | {"status": "failed", "error": error}
        elif "response" in event:
            self._response, self.finished = event["response"], kind in _LAST_EVENTS
        return ""

    def body(self) -> Body:
        return self._response | {"output": self._response.get("output") or list(map(self._item, sorted(self._items)))}

    def _item(self, index: int) -> Body:
        item, text = self._items[index], "".join(self._pieces.get(index, ()))
        if text and item["type"] == "message":
            return item | {"content": [_output_text(text)]}
        return item | {_CALL_FIELDS[item["type"]]: text} if text and item["type"] in _CALL_FIELDS else item


def needs_storage(message: Message) -> bool:
    """Return whether a message has a reasoning item with neither `content` nor `encrypted_content`.

    Such an item only points to reasoning stored by the provider, so it cannot be sent when `store` is false.
    """
    reasoning = (item for item in message.get(RESPONSES_ITEMS, ()) if item.get("type") == "reasoning")
    return not all(item.get("encrypted_content") or item.get("content") for item in reasoning)


def _stream_events(response: Body) -> Iterator[Body]:
    opening: Body = response | {
        "status": "in_progress",
        "output": [],
        "usage": None,
        "error": None,
        "incomplete_details": None,
    }
    yield {"type": "response.created", "response": opening}
    yield {"type": "response.in_progress", "response": opening}
    for index, item in enumerate(response["output"]):
        kind, at = item["type"], {"output_index": index, "item_id": item.get("id")}
        lists = [name for name in ("summary", "content") if kind in ("message", "reasoning") and item.get(name)]
        empty: Body = {_CALL_FIELDS[kind]: ""} if kind in _CALL_FIELDS else {name: [] for name in lists}
        if empty and item.get("status"):
            empty["status"] = "in_progress"
        yield {"type": "response.output_item.added", "output_index": index, "item": item | empty}
        for name in lists:
            for position, part in enumerate(item[name]):
                yield from (at | {f"{name}_index": position} | event for event in _part_events(part))
        if field := _CALL_FIELDS.get(kind):
            yield at | {"type": f"response.{_CALL_EVENTS[kind]}.delta", "delta": item[field]}
            yield at | {"type": f"response.{_CALL_EVENTS[kind]}.done", "name": item["name"], field: item[field]}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    if (last := f"response.{response.get('status') or 'completed'}") in _LAST_EVENTS:
        yield {"type": last, "response": response}


def _part_events(part: Body) -> Iterator[Body]:
    kind = part["type"]
    is_summary, field = kind == "summary_text", _PART_FIELDS.get(kind)
    outer = "response.reasoning_summary_part" if is_summary else "response.content_part"
    inner = "response.reasoning_summary_text" if is_summary else f"response.{kind}"
    empty: Body = {"annotations": []} if "annotations" in part else {}
    yield {"type": f"{outer}.added", "part": part | empty | ({field: ""} if field else {})}
    if field:
        logprobs = {"logprobs": part.get("logprobs") or []} if kind == "output_text" else {}
        yield {"type": f"{inner}.delta", "delta": part[field]} | logprobs
        for position, annotation in enumerate(part.get("annotations") or ()):
            yield {"type": f"{inner}.annotation.added", "annotation_index": position, "annotation": annotation}
        yield {"type": f"{inner}.done", field: part[field]} | logprobs
    yield {"type": f"{outer}.done", "part": part}


def _id_of(reference: str | Body | None) -> str | None:
    return reference.get("id") if isinstance(reference, dict) else reference


def _is_reference(item: Body) -> bool:
    return "role" not in item and item.get("type") in ("item_reference", None)


def _is_from_model(item: Body) -> bool:
    if "role" in item:
        return bool(item["role"] == "assistant")
    return not item["type"].endswith(("_output", "_response"))


def _read_input(items: list[Body]) -> Iterator[Message]:
    """Convert the input `items` of a Responses API request to chat messages.

    Consecutive items from the model, such as its reasoning, text and tool calls, become one assistant message.
    """
    for is_from_model, group in itertools.groupby(itertools.filterfalse(_is_reference, items), _is_from_model):
        if is_from_model:
            yield _read_message(list(group))
            continue
        for item in group:
            if "role" in item:
                yield {"role": item["role"], "content": _read_content(item.get("content") or "")}
            else:
                call_id = item.get("call_id") or item.get("approval_request_id") or item.get("id") or ""
                output = item.get("output", without(item, "call_id", "id"))
                yield {"role": "tool", "tool_call_id": call_id, "content": _read_content(output)}


def _read_content(content: Any) -> str | list[Body]:
    """Convert the Responses API's content to chat completions content.

    The result is a string if the content is a single piece of text, and otherwise a list of parts.
    """
    if not isinstance(content, list) or not all(isinstance(part, dict) and "type" in part for part in content):
        return to_text(content)
    parts = list(map(_read_part, content))
    return parts[0]["text"] if [part["type"] for part in parts] == ["text"] else parts


def _read_part(part: Body) -> Body:
    if part["type"] in ("input_text", "output_text"):
        return {"type": "text", "text": part["text"]}
    if part["type"] == "input_image" and part.get("image_url"):
        return {"type": "image_url", "image_url": without({"url": part["image_url"], "detail": part.get("detail")})}
    return {"type": "file", "file": without(part, "type")} if part["type"] == "input_file" else part


def _read_message(items: list[Body]) -> Message:
    """Convert the output `items` of a Responses API reply to a chat message.

    The original items are also stored in the message, unless all of them are plain text or function calls.
    """
    calls = _calls(items)
    message = assistant_message(_text(items) or (None if calls else ""), calls)
    if not all(map(_is_plain, items)):
        message[RESPONSES_ITEMS] = items
    return message


def _is_plain(item: Body) -> bool:
    if item.get("type", "message") not in ("message", "function_call") or any(
        map(item.get, ("phase", "namespace", "caller"))
    ):
        return False
    return not any(part.get("annotations") for part in _parts(item))


def _parts(item: Body) -> list[Body]:
    content = (item.get("content") or []) if item.get("type", "message") == "message" else []
    return [_output_text(content)] if isinstance(content, str) else content


def _text(items: list[Body]) -> str:
    """Return the text of a reply's output `items`. If any have the phase "final_answer", only those are used."""
    answering = [item for item in items if item.get("phase") == "final_answer"] or items
    return "".join(part.get("text") or part.get("refusal") or "" for item in answering for part in _parts(item))


def _calls(items: list[Body]) -> list[ToolCall]:
    return [
        ToolCall(item["call_id"], item["name"], to_text(item.get(field) or "{}"))
        for item in items
        if (field := _CALL_FIELDS.get(item.get("type", "")))
    ]


def _original_items(message: Message) -> list[Body]:
    """Return the Responses API items that `message` was parsed from.

    The list is empty if the message did not keep its items, or if its text or tool calls have been edited since.
    """
    items = message.get(RESPONSES_ITEMS) or []
    return (
        list(items) if items and (_text(items), _calls(items)) == (message_text(message), tool_calls(message)) else []
    )


def _write_input(message: Message) -> list[Body]:
    role, content = message["role"], message.get("content") or ""
    if role != "assistant":
        written = list(map(_write_part, content)) if isinstance(content, list) else to_text(content)
        if role == "tool":
            return [{"type": "function_call_output", "call_id": message["tool_call_id"], "output": written}]
        return [{"role": role, "content": written}]
    # The API rejects a reasoning item without the item that followed it.
    original = _original_items(message)
    while original and original[-1].get("type") == "reasoning":
        original.pop()
    said = [{"role": role, "content": text}] if (text := message_text(message)) else []
    return original or [*said, *map(_function_call, tool_calls(message))]


def _write_part(part: Body) -> Body:
    if part["type"] == "text":
        return {"type": "input_text", "text": part["text"]}
    if part["type"] == "image_url":
        image = part["image_url"]
        return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail", "auto")}
    return {"type": "input_file", **part["file"]} if part["type"] == "file" else part


def _write_output(message: Message) -> Iterator[Body]:
    calls = tool_calls(message)
    if (text := message_text(message)) or not calls:
        said = {"type": "message", "role": "assistant", "content": [_output_text(text)]}
        yield said | {"id": new_id("msg_"), "status": "completed"}
    for call in calls:
        yield _function_call(call) | {"id": new_id("fc_"), "status": "completed"}


def _output_text(text: str) -> Body:
    return {"type": "output_text", "text": text, "annotations": []}


def _function_call(call: ToolCall) -> Body:
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}


def _read_usage(body: Body) -> Usage:
    counts, items = UsageCounts(body.get("usage") or {}), body["output"]
    kinds = Counter(item["type"] for item in items)
    problems = [
        f"no count for the provider's tool {kind.removesuffix('_call')}"
        for kind in _CHARGED_WITHOUT_COUNT
        if kinds[kind]
    ]
    sent, received, total = map(counts.take, ("input_tokens", "output_tokens", "total_tokens"))
    if total and sent is not None and received is not None and total != sent + received:
        problems.append("usage.total_tokens is not the sum of its parts")
    searches = ((body.get("tool_usage") or {}).get("web_search") or {}).get("num_requests")
    if searches is None:  # opening a page, or finding text in one, is free
        actions = [(item.get("action") or {}).get("type") for item in items if item["type"] == "web_search_call"]
        searches = sum(action in ("search", None) for action in actions)
    counts.ignore("input_tokens_details.cache_write_tokens_details.ttl_30m_tokens")
    usage = Usage(
        input_tokens=sent,
        output_tokens=received,
        cache_read_tokens=counts.take("input_tokens_details.cached_tokens"),
        cache_write_tokens=counts.take("input_tokens_details.cache_write_tokens"),
        reasoning_tokens=counts.take("output_tokens_details.reasoning_tokens"),
        web_searches=searches or None,
        file_searches=kinds["file_search_call"] or None,
    )
    return counts.checked(usage, problems)
