"""A loopback server that speaks the APIs of OpenAI, Anthropic, Gemini and Bedrock, and always reports the same usage.

It also takes OTLP requests at any path that ends in /v1/traces, so a sender needs no other address.
"""

import base64
import gzip
import json
import struct
import threading
import uuid
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from checkrein.tracing.ingest import decode_traces

from .model_server import events

# Each part is less than half of its total, so the numbers alone do not show whether the total includes the part.
UNCACHED, READ, WRITTEN, ANSWER, REASONING = 6000, 3000, 1000, 300, 200
INPUT, OUTPUT = UNCACHED + READ + WRITTEN, ANSWER + REASONING
TEXT = "It rains."


class BillingProvider(ThreadingHTTPServer):
    """The server. Only Claude reports cache-write tokens; the other models count them as ordinary input."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.spans = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body, path = self._read_body(), self.path.partition("?")[0]
        if path.endswith("/v1/traces"):
            encoding = "json" if "json" in self.headers["Content-Type"] else "protobuf"
            self.server.spans += decode_traces(body, encoding).spans
            return self._send(self.headers["Content-Type"], b"{}" if encoding == "json" else b"")
        route = next((route for ending, route in _ROUTES.items() if path.endswith(ending)), None)
        if route is None:
            return self.send_error(404)
        reply = route(json.loads(body))
        if isinstance(reply, dict):
            return self._send("application/json", json.dumps(reply).encode())
        if isinstance(reply, str):
            return self._send("text/event-stream", reply.encode())
        return self._send("application/vnd.amazon.eventstream", reply)

    def _read_body(self):
        if "Content-Length" in self.headers:
            body = self.rfile.read(int(self.headers["Content-Length"]))
        else:
            body = b""
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        return gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body

    def _send(self, content_type, body):
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("x-amzn-RequestId", str(uuid.uuid4()))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def _new_id(prefix):
    return prefix + uuid.uuid4().hex


def _chat(request):
    tier = request.get("service_tier", "default")
    head = {"id": _new_id("chatcmpl-"), "created": 1, "model": request["model"], "service_tier": tier}
    usage = {
        "prompt_tokens": INPUT,
        "completion_tokens": OUTPUT,
        "total_tokens": INPUT + OUTPUT,
        "prompt_tokens_details": {"cached_tokens": READ, "audio_tokens": 0},
        "completion_tokens_details": {"reasoning_tokens": REASONING, "audio_tokens": 0},
    }
    message = {"role": "assistant", "content": TEXT}
    if not request.get("stream"):
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        return head | {"object": "chat.completion", "choices": [choice], "usage": usage}
    chunks = [
        {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]},
    ]
    if request.get("stream_options", {}).get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    return events(*(head | {"object": "chat.completion.chunk"} | chunk for chunk in chunks)) + "data: [DONE]\n\n"


def _responses(request):
    part = {"type": "output_text", "text": TEXT, "annotations": []}
    item = {"type": "message", "id": _new_id("msg_"), "role": "assistant", "status": "completed", "content": [part]}
    response = {
        "id": _new_id("resp_"),
        "object": "response",
        "created_at": 1,
        "model": request["model"],
        "status": "completed",
        "service_tier": request.get("service_tier", "default"),
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "output": [item],
        "usage": {
            "input_tokens": INPUT,
            "output_tokens": OUTPUT,
            "total_tokens": INPUT + OUTPUT,
            "input_tokens_details": {"cached_tokens": READ, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": REASONING},
        },
    }
    if not request.get("stream"):
        return response
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    stream = [
        {"type": "response.created", "response": response | {"status": "in_progress", "output": [], "usage": None}},
        {"type": "response.output_item.added", "output_index": 0, "item": item | {"content": []}},
        {"type": "response.content_part.added", **place, "part": part | {"text": ""}},
        {"type": "response.output_text.delta", **place, "delta": TEXT, "logprobs": []},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": response},
    ]
    return events(*(event | {"sequence_number": number} for number, event in enumerate(stream)))


def _embeddings(request):
    vector = base64.b64encode(struct.pack("<f", 1)).decode() if request.get("encoding_format") == "base64" else [1.0]
    data = [{"object": "embedding", "index": 0, "embedding": vector}]
    usage = {"prompt_tokens": INPUT, "total_tokens": INPUT}
    return {"object": "list", "model": request["model"], "data": data, "usage": usage}


def _message(request):
    for_an_hour = WRITTEN if '"ttl": "1h"' in json.dumps(request) else 0
    usage = {
        "input_tokens": UNCACHED,
        "cache_read_input_tokens": READ,
        "cache_creation_input_tokens": WRITTEN,
        "cache_creation": {
            "ephemeral_5m_input_tokens": WRITTEN - for_an_hour,
            "ephemeral_1h_input_tokens": for_an_hour,
        },
        "output_tokens": OUTPUT,
        "service_tier": "standard",
    }
    return {
        "id": _new_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": request.get("model", "claude-sonnet-4-5-20250929"),
        "content": [{"type": "text", "text": TEXT}],
        "stop_reason": "end_turn",
        "stop_sequence": None,
        "usage": usage | ({"speed": request["speed"]} if "speed" in request else {}),
    }


def _message_events(request):
    """Return Anthropic's stream events. The first counts one output token, and the last count is cumulative."""
    message = _message(request)
    start = message | {"content": [], "stop_reason": None, "usage": message["usage"] | {"output_tokens": 1}}
    usage = {name: count for name, count in message["usage"].items() if name.endswith("_tokens")}
    return [
        {"type": "message_start", "message": start},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": TEXT}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn", "stop_sequence": None}, "usage": usage},
        {"type": "message_stop"},
    ]


def _messages(request):
    return events(*_message_events(request)) if request.get("stream") else _message(request)


def _generate_content(request):
    return {
        "responseId": _new_id(""),
        "modelVersion": "gemini-2.5-flash",
        "candidates": [{"index": 0, "content": {"role": "model", "parts": [{"text": TEXT}]}, "finishReason": "STOP"}],
        "usageMetadata": {
            "promptTokenCount": INPUT,
            "cachedContentTokenCount": READ,
            "candidatesTokenCount": ANSWER,
            "thoughtsTokenCount": REASONING,
            "totalTokenCount": INPUT + OUTPUT,
            "promptTokensDetails": [{"modality": "TEXT", "tokenCount": INPUT}],
            "cacheTokensDetails": [{"modality": "TEXT", "tokenCount": READ}],
        },
    }


def _stream_generate_content(request):
    last = _generate_content(request)
    first = last | {
        "candidates": [{"index": 0, "content": {"role": "model", "parts": [{"text": TEXT[:3]}]}}],
        "usageMetadata": {"promptTokenCount": INPUT, "totalTokenCount": INPUT},
    }
    last["candidates"][0]["content"]["parts"] = [{"text": TEXT[3:]}]
    return events(first, last)


def _converse(request):
    return {
        "output": {"message": {"role": "assistant", "content": [{"text": TEXT}]}},
        "stopReason": "end_turn",
        "metrics": {"latencyMs": 1},
        "usage": {
            "inputTokens": UNCACHED,
            "cacheReadInputTokens": READ,
            "cacheWriteInputTokens": WRITTEN,
            "outputTokens": OUTPUT,
            "totalTokens": INPUT + OUTPUT,
        },
    }


def _converse_stream(request):
    reply = _converse(request)
    return (
        _frame("messageStart", {"role": "assistant"})
        + _frame("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": TEXT}})
        + _frame("contentBlockStop", {"contentBlockIndex": 0})
        + _frame("messageStop", {"stopReason": "end_turn"})
        + _frame("metadata", {"usage": reply["usage"], "metrics": reply["metrics"]})
    )


def _invoke_stream(request):
    stream = _message_events(request)
    stream[-1]["amazon-bedrock-invocationMetrics"] = {
        "inputTokenCount": UNCACHED,
        "cacheReadInputTokenCount": READ,
        "cacheWriteInputTokenCount": WRITTEN,
        "outputTokenCount": OUTPUT,
        "invocationLatency": 1,
        "firstByteLatency": 1,
    }
    return b"".join(_frame("chunk", {"bytes": base64.b64encode(json.dumps(e).encode()).decode()}) for e in stream)


def _frame(event, body):
    """Encode one message in AWS's binary event stream format."""
    fields = {":event-type": event, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    payload = json.dumps(body).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))


_ROUTES = {
    "/chat/completions": _chat,
    "/responses": _responses,
    "/embeddings": _embeddings,
    "/messages": _messages,
    "/count_tokens": lambda request: {"input_tokens": INPUT},
    ":generateContent": _generate_content,
    ":streamGenerateContent": _stream_generate_content,
    ":countTokens": lambda request: {"totalTokens": INPUT},
    "/converse": _converse,
    "/converse-stream": _converse_stream,
    "/invoke": _message,
    "/invoke-with-response-stream": _invoke_stream,
}
