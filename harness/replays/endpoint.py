"""A loopback server that speaks OpenAI's APIs, through which another framework's model calls reach the playback.

It serves chat completions, and converts the Responses API to them and back, keeping text, images and function calls.
"""

from __future__ import annotations

import contextvars
import functools
import json
import secrets
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from ...core.errors import CheckreinError, describe_exception
from ...core.jsontext import to_exact_json, to_text
from ...core.messages import Message, ToolCall, assistant_message, message_text, tool_calls, tool_message
from ..models import ModelError, ModelReply
from .firewall import own_servers

Body = dict[str, Any]  # a request or response, as JSON
Answerer = Callable[[Body, str, str], ModelReply]  # takes a chat completion request, the provider's URL and the API key

MAX_BODY_BYTES = 256 << 20
_STATUSES = {"unavailable": 503, "rate_limit": 429, "quota": 402, "refused_key": 401}
# The name in chat completions of each parameter of the Responses API.
_PARAMETERS = {name: name for name in ("temperature", "top_p", "parallel_tool_calls", "service_tier")}
_PARAMETERS["max_output_tokens"] = "max_completion_tokens"


class ReplayEndpoint(ThreadingHTTPServer):
    """The server.

    A process has one, because clients keep its address. Each URL contains a secret, and no other is served.
    """

    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _ReplayHandler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        own_servers.add(("127.0.0.1", self.server_port))
        self.providers: dict[str, str] = {}  # each provider's real URL, by the secret in its local URL
        self.answer: Answerer | None = None
        self.unsupported: CheckreinError | None = None  # the error for the last request to an unsupported API
        self.responses = ResponsesAdapter()
        threading.Thread(target=self.serve_forever, name="checkrein-replay", daemon=True).start()

    def url_for(self, provider: str) -> str:
        """Return the local URL that stands for a provider's URL. A fork's live calls are forwarded to that provider."""
        provider = provider.rstrip("/")
        if provider.startswith(f"{self.origin}/"):
            return provider
        secret = next((key for key, known in list(self.providers.items()) if known == provider), secrets.token_hex(8))
        self.providers[secret] = provider
        return f"{self.origin}/{secret}/v1"

    @contextmanager
    def serving(self, answer: Answerer) -> Iterator[None]:
        """Answer requests with `answer` during the block.

        It runs in the caller's context, so its spans join that task.
        """
        context = contextvars.copy_context()
        self.answer = lambda *request: context.copy().run(answer, *request)
        try:
            yield
        finally:
            self.answer, self.responses = None, ResponsesAdapter()


endpoint = functools.cache(ReplayEndpoint)


class _ReplayHandler(BaseHTTPRequestHandler):
    server: ReplayEndpoint
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        try:
            answer = self._answer()
        except ModelError as error:
            self._refuse(_STATUSES.get(error.fault, 400), str(error))
        except (CheckreinError, ValueError, KeyError, TypeError) as error:
            self._refuse(400, str(error) if isinstance(error, CheckreinError) else describe_exception(error))
        else:
            if isinstance(answer, dict):
                self._send(200, "application/json", to_exact_json(answer))
            else:
                self._send(200, "text/event-stream", "".join(map(_event, answer)))

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _answer(self) -> Body | Iterator[Body | str]:
        secret, _, route = self.path.partition("?")[0].lstrip("/").partition("/v1")
        length, answer = int(self.headers.get("Content-Length", 0)), self.server.answer
        if secret not in self.server.providers or not 0 < length <= MAX_BODY_BYTES:
            raise CheckreinError("The URL is not this replay's, or the body has no Content-Length or exceeds 256 MiB.")
        content = self.rfile.read(length)
        if answer is None:
            raise CheckreinError("This client was created during a replay that has ended. Create a new client.")
        provider = self.server.providers[secret], self.headers.get("Authorization", "").removeprefix("Bearer ")
        if route.endswith("/chat/completions"):
            body = json.loads(content)
            return chat_response(body, answer(body, *provider))
        if route.endswith("/responses"):
            return self.server.responses.respond(json.loads(content), lambda body: answer(body, *provider))
        self.server.unsupported = CheckreinError(
            f"A replay or a shadow serves only OpenAI's chat completions and responses, and not {route}."
        )
        raise self.server.unsupported

    def _refuse(self, status: int, message: str) -> None:
        self._send(status, "application/json", to_exact_json({"error": {"message": message, "type": "replay"}}))

    def _send(self, status: int, content_type: str, text: str) -> None:
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("x-should-retry", "false")
        self.send_header("Connection", "close")  # a pooled connection would tie its client to one event loop
        self.end_headers()
        self.wfile.write(body)


def _event(data: Body | str) -> str:
    if isinstance(data, str):
        return f"data: {data}\n\n"
    return (f"event: {data['type']}\n" if "type" in data else "") + f"data: {to_exact_json(data)}\n\n"


def chat_response(request: Body, reply: ModelReply) -> Body | Iterator[Body | str]:
    """Return a reply as a chat completion, or as its chunks if the request asked for a stream."""
    complete = _completion(request, reply)
    if not request.get("stream"):
        return complete
    return _chunks(complete, with_usage=bool((request.get("stream_options") or {}).get("include_usage")))


def _completion(request: Body, reply: ModelReply) -> Body:
    """Build a chat completion. A replayed reply reports zero tokens, so that no instrumentation bills it again."""
    sent, received = reply.usage.input_tokens or 0, reply.usage.output_tokens or 0
    message = reply.message | {"role": "assistant", "content": message_text(reply.message) or None}
    default = "tool_calls" if message.get("tool_calls") else "stop"
    reason = reply.finish_reason if reply.finish_reason in ("length", "content_filter") else default
    return {
        "id": reply.id or f"replay-{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": reply.model or request["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {"prompt_tokens": sent, "completion_tokens": received, "total_tokens": sent + received},
    }


def _chunks(complete: Body, with_usage: bool) -> Iterator[Body | str]:
    (choice,), head = complete["choices"], complete | {"object": "chat.completion.chunk", "usage": None}
    delta = dict(choice["message"])
    if calls := delta.get("tool_calls"):
        delta["tool_calls"] = [call | {"index": index} for index, call in enumerate(calls)]
    yield head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    if with_usage:
        yield head | {"choices": [], "usage": complete["usage"]}
    yield "[DONE]"


class ResponsesAdapter:
    """Serves the Responses API from chat completions. It keeps each response's messages, for `previous_response_id`."""

    def __init__(self) -> None:
        self._by_id: dict[str, list[Message]] = {}

    def respond(self, request: Body, answer: Callable[[Body], ModelReply]) -> Body | Iterator[Body | str]:
        earlier = self._by_id[request["previous_response_id"]] if request.get("previous_response_id") else []
        messages = [*earlier, *_messages(request["input"])]
        reply = answer(_chat_request(request, messages))
        response = _response(_completion(request, reply))
        self._by_id[response["id"]] = [*messages, reply.message]
        if not request.get("stream"):
            return response
        return (event | {"sequence_number": number} for number, event in enumerate(_events(response)))


def _chat_request(request: Body, messages: list[Message]) -> Body:
    """Convert a Responses request to a chat completion request."""
    system = [{"role": "system", "content": request["instructions"]}] if request.get("instructions") else []
    body = {"model": request["model"], "messages": system + messages}
    body |= {name: request[given] for given, name in _PARAMETERS.items() if request.get(given) is not None}
    if effort := (request.get("reasoning") or {}).get("effort"):
        body["reasoning_effort"] = effort
    if tools := request.get("tools"):
        body["tools"] = [{"type": tool["type"], tool["type"]: _without_type(tool)} for tool in tools]
        choice = request.get("tool_choice") or "auto"
        body["tool_choice"] = (
            choice if isinstance(choice, str) else {"type": "function", "function": _without_type(choice)}
        )
    if (form := (request.get("text") or {}).get("format") or {}).get("type") == "json_schema":
        body["response_format"] = {"type": "json_schema", "json_schema": _without_type(form)}
    return body


def _messages(items: str | list[Body]) -> list[Message]:
    messages: list[Message] = []
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        if item.get("type") == "function_call":
            previous = messages.pop() if messages and messages[-1]["role"] == "assistant" else {}
            call = ToolCall(item["call_id"], item["name"], item["arguments"])
            messages.append(assistant_message(previous.get("content") or None, [*tool_calls(previous), call]))
        elif item.get("type") == "function_call_output":
            messages.append(tool_message(item["call_id"], to_text(item["output"])))
        elif "role" in item:
            messages.append({"role": item["role"], "content": _content(item)})
    return messages


def _content(item: Body) -> str | list[Body]:
    parts = item["content"] if isinstance(item.get("content"), list) else []
    urls = [part["image_url"] for part in parts if part.get("type") == "input_image" and part.get("image_url")]
    images = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return [{"type": "text", "text": message_text(item)}, *images] if images else message_text(item)


def _response(chat: Body) -> Body:
    """Convert a chat completion to a response of the Responses API."""
    message, usage = chat["choices"][0]["message"], chat["usage"]
    text = {"type": "output_text", "text": message["content"], "annotations": []}
    items: list[Body] = [{"type": "message", "role": "assistant", "content": [text]}] if message["content"] else []
    for call in tool_calls(message):
        items.append({"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments})
    return {
        **{"id": chat["id"], "object": "response", "created_at": chat["created"], "model": chat["model"]},
        **{"status": "completed", "parallel_tool_calls": True, "tool_choice": "auto", "tools": []},
        "output": [item | {"id": f"{chat['id']}-{index}", "status": "completed"} for index, item in enumerate(items)],
        "usage": {
            "input_tokens": usage["prompt_tokens"],
            "output_tokens": usage["completion_tokens"],
            "total_tokens": usage["total_tokens"],
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }


def _events(response: Body) -> Iterator[Body]:
    """Yield the events that stream a response."""
    yield {"type": "response.created", "response": response | {"status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(response["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        empty: Body = {"content": []} if item["type"] == "message" else {"arguments": ""}
        yield at | {"type": "response.output_item.added", "item": item | empty | {"status": "in_progress"}}
        if item["type"] == "message":
            (part,), at = item["content"], at | {"content_index": 0}
            yield at | {"type": "response.content_part.added", "part": part | {"text": ""}}
            yield at | {"type": "response.output_text.delta", "delta": part["text"], "logprobs": []}
            yield at | {"type": "response.output_text.done", "text": part["text"], "logprobs": []}
            yield at | {"type": "response.content_part.done", "part": part}
        else:
            yield at | {"type": "response.function_call_arguments.delta", "delta": item["arguments"]}
            yield at | {"type": "response.function_call_arguments.done", "arguments": item["arguments"]}
        yield at | {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": response}


def _without_type(fields: Body) -> Body:
    return {name: value for name, value in fields.items() if name != "type" and value is not None}
