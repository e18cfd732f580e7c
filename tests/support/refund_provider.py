"""A loopback model that handles a refund in the APIs of OpenAI, Anthropic, Gemini and Bedrock.

It calls `get_order`, then `refund`, and then answers with what the tools returned and the name that its instructions
tell it to sign with. Its replies are written from the providers' documentation, and share no code with checkrein's
protocols. Like a real provider, it refuses a conversation whose signed thinking has been changed or left out.
"""

import json
import re
import threading
import uuid
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from .billing_provider import ANSWER, INPUT, OUTPUT, READ, REASONING, UNCACHED, WRITTEN
from .model_server import events

THOUGHT, SIGNATURE = "The order comes first.", "c2lnbmVkIGJ5IHRoZSBwcm92aWRlcg=="


class RefusedRequestError(Exception):
    """The provider would answer this request with HTTP 400."""


@dataclass(frozen=True)
class Turn:
    tool: str | None = None
    arguments: dict | None = None
    text: str | None = None


class RefundProvider(ThreadingHTTPServer):
    """The server. `models` has the model of each request, and `connections` counts the connections accepted."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.models, self.connections, self.stored_responses = [], 0, {}
        url = f"http://127.0.0.1:{self.server_port}"
        self.variables = {
            "OPENAI_BASE_URL": f"{url}/v1",
            "ANTHROPIC_BASE_URL": url,
            "GOOGLE_GEMINI_BASE_URL": url,
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": url,
            "OPENAI_AGENTS_DISABLE_TRACING": "true",  # or the Agents SDK uploads its traces to OpenAI
        }

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def verify_request(self, request, client_address):
        self.connections += 1
        return True


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request, path = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), unquote(self.path)
        if in_path := re.search(r"/models?/(.+)(?::generateContent|/converse)", path):
            request["model"] = in_path[1]
        self.server.models.append(request.get("model"))
        try:
            status, reply = 200, self._answer(path.partition("?")[0], request)
        except RefusedRequestError as error:
            status, reply = 400, {"error": {"message": str(error)}, "message": str(error)}
        body = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream" if isinstance(reply, str) else "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Connection", "close")  # so that every request is a new connection
        self.end_headers()
        self.wfile.write(body)

    def _answer(self, path, request):
        if path.endswith("/chat/completions") and not request.get("stream"):
            return _chat(request)
        if path.endswith("/responses") and not request.get("stream"):
            return _responses(request, self.server.stored_responses)
        if path.endswith("/messages"):
            return _message_events(request) if request.get("stream") else _message(request)
        if path.endswith(":generateContent"):
            return _generate_content(request)
        if path.endswith("/converse"):
            return _converse(request)
        raise RefusedRequestError(f"This request to {path} is not supported.")

    def log_message(self, *arguments):
        pass


def _next_turn(request, earlier_turns):
    text = json.dumps(request)
    if len(earlier_turns) < 2:
        return Turn(("get_order", "refund")[len(earlier_turns)], {"order_id": re.search(r"order (\d+)", text)[1]})
    status, receipt, name = (
        found[0] if (found := re.search(pattern, text)) else ""
        for pattern in ("lost in transit", r"receipt-\d+", r"(?<=Sign as )\w+")
    )
    return Turn(text=f"Your order was {status}, so I refunded it ({receipt}). {name}".rstrip())


def _signed_turns(messages, role):
    turns = [message for message in messages if message.get("role") == role]
    if not all(SIGNATURE in json.dumps(turn) for turn in turns):
        raise RefusedRequestError("An earlier turn lacks its thinking's signature.")
    return turns


def _new_id(prefix):
    return prefix + uuid.uuid4().hex


def _chat(request):
    turn = _next_turn(request, [message for message in request["messages"] if message["role"] == "assistant"])
    message = {"role": "assistant", "content": turn.text}
    if turn.tool:
        function = {"name": turn.tool, "arguments": json.dumps(turn.arguments)}
        message["tool_calls"] = [{"id": _new_id("call_"), "type": "function", "function": function}]
    return {
        "id": _new_id("chatcmpl-"),
        "object": "chat.completion",
        "created": 1,
        "model": request["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if turn.tool else "stop"}],
        "usage": {
            "prompt_tokens": INPUT,
            "completion_tokens": OUTPUT,
            "total_tokens": INPUT + OUTPUT,
            "prompt_tokens_details": {"cached_tokens": READ},
            "completion_tokens_details": {"reasoning_tokens": REASONING},
        },
    }


def _responses(request, stored):
    items = [{"role": "user", "content": request["input"]}] if isinstance(request["input"], str) else request["input"]
    known = {item.get("id"): item for earlier in list(stored.values()) for item in earlier}
    items = [known[item["id"]] if item.get("type") == "item_reference" else item for item in items]
    if previous := request.get("previous_response_id"):
        if previous not in stored:
            raise RefusedRequestError(f"Previous response with id '{previous}' not found.")
        items = stored[previous] + items
    calls = [item for item in items if item.get("type") == "function_call"]
    if sum(item.get("type") == "reasoning" for item in items) != len(calls):
        raise RefusedRequestError("A function call was provided without its reasoning item.")
    turn = _next_turn(request | {"input": items}, calls)
    if turn.tool:
        item = {"type": "function_call", "id": _new_id("fc_"), "call_id": _new_id("call_"), "name": turn.tool}
        item["arguments"] = json.dumps(turn.arguments)
    else:
        part = {"type": "output_text", "text": turn.text, "annotations": []}
        item = {"type": "message", "id": _new_id("msg_"), "role": "assistant", "content": [part]}
    output = [{"type": "reasoning", "id": _new_id("rs_"), "summary": []}, item | {"status": "completed"}]
    stored[response_id := _new_id("resp_")] = items + output
    return {
        "id": response_id,
        "object": "response",
        "created_at": 1,
        "model": request["model"],
        "status": "completed",
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "output": output,
        "usage": {
            "input_tokens": INPUT,
            "output_tokens": OUTPUT,
            "total_tokens": INPUT + OUTPUT,
            "input_tokens_details": {"cached_tokens": READ, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": REASONING},
        },
    }


def _message(request):
    turn = _next_turn(request, _signed_turns(request["messages"], "assistant"))
    call = {"type": "tool_use", "id": _new_id("toolu_"), "name": turn.tool, "input": turn.arguments}
    thinking = {"type": "thinking", "thinking": THOUGHT, "signature": SIGNATURE}
    return {
        "id": _new_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "content": [thinking, call if turn.tool else {"type": "text", "text": turn.text}],
        "stop_reason": "tool_use" if turn.tool else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": UNCACHED,
            "cache_read_input_tokens": READ,
            "cache_creation_input_tokens": WRITTEN,
            "output_tokens": OUTPUT,
        },
    }


def _message_events(request):
    message = _message(request)
    thinking, last = message["content"]
    thoughts = [{"type": "thinking_delta", "thinking": THOUGHT}, {"type": "signature_delta", "signature": SIGNATURE}]
    blocks = [(thinking | {"thinking": "", "signature": ""}, thoughts)]
    if last["type"] == "text":
        blocks.append((last | {"text": ""}, [{"type": "text_delta", "text": last["text"]}]))
    else:
        blocks.append((last | {"input": {}}, [{"type": "input_json_delta", "partial_json": json.dumps(last["input"])}]))
    start = message | {"content": [], "stop_reason": None, "usage": message["usage"] | {"output_tokens": 1}}
    stream = [{"type": "message_start", "message": start}]
    for index, (block, deltas) in enumerate(blocks):
        stream.append({"type": "content_block_start", "index": index, "content_block": block})
        stream += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        stream.append({"type": "content_block_stop", "index": index})
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    stream.append({"type": "message_delta", "delta": ending, "usage": {"output_tokens": OUTPUT}})
    return events(*stream, {"type": "message_stop"})


def _generate_content(request):
    turn = _next_turn(request, _signed_turns(request["contents"], "model"))
    part = {"functionCall": {"name": turn.tool, "args": turn.arguments}} if turn.tool else {"text": turn.text}
    content = {"role": "model", "parts": [part | {"thoughtSignature": SIGNATURE}]}
    return {
        "responseId": _new_id(""),
        "modelVersion": request["model"],
        "candidates": [{"index": 0, "content": content, "finishReason": "STOP"}],
        "usageMetadata": {
            "promptTokenCount": INPUT,
            "cachedContentTokenCount": READ,
            "candidatesTokenCount": ANSWER,
            "thoughtsTokenCount": REASONING,
            "totalTokenCount": INPUT + OUTPUT,
        },
    }


def _converse(request):
    turn = _next_turn(request, _signed_turns(request["messages"], "assistant"))
    call = {"toolUse": {"toolUseId": _new_id("tooluse_"), "name": turn.tool, "input": turn.arguments}}
    thinking = {"reasoningContent": {"reasoningText": {"text": THOUGHT, "signature": SIGNATURE}}}
    return {
        "output": {"message": {"role": "assistant", "content": [thinking, call if turn.tool else {"text": turn.text}]}},
        "stopReason": "tool_use" if turn.tool else "end_turn",
        "metrics": {"latencyMs": 1},
        "usage": {
            "inputTokens": UNCACHED,
            "cacheReadInputTokens": READ,
            "cacheWriteInputTokens": WRITTEN,
            "outputTokens": OUTPUT,
            "totalTokens": INPUT + OUTPUT,
        },
    }
