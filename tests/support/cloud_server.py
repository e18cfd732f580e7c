"""A loopback server that answers any POST from a script, and replies in Gemini's and Bedrock's formats."""

import json
import struct
import threading
import zlib
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple


@dataclass
class Canned:
    """A response. A body of bytes is sent as it is. With `cut`, the connection drops after the last byte."""

    body: Any
    status: int = 200
    content_type: str = "application/json"
    headers: dict = field(default_factory=dict)
    cut: bool = False


class Received(NamedTuple):
    url: str
    headers: dict
    content: bytes

    @property
    def body(self):
        return json.loads(self.content)


class CloudServer(ThreadingHTTPServer):
    """Answers from `script` in order. An answer is a `Canned`, a JSON body, or a function of the request."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.script, self.requests = f"http://127.0.0.1:{self.server_port}", [], []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Received(self.server.url + self.path, headers, self.rfile.read(int(headers["content-length"])))
        self.server.requests.append(request)
        answer = self.server.script.pop(0)
        answer = answer(request) if callable(answer) else answer
        answer = answer if isinstance(answer, Canned) else Canned(answer)
        content = answer.body if isinstance(answer.body, bytes) else json.dumps(answer.body).encode()
        self.send_response(answer.status)
        sent = {"content-type": answer.content_type, "content-length": str(len(content) + answer.cut)}
        for name, value in (sent | answer.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


def gemini_says(*parts, reason="STOP", **usage):
    """Return a reply. Each part is a string of text or a part."""
    content = {"role": "model", "parts": [{"text": part} if isinstance(part, str) else part for part in parts]}
    counts = usage or {"promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": 15}
    return {"candidates": [{"content": content, "finishReason": reason}], "usageMetadata": counts}


def gemini_chunk(*parts):
    """Return a chunk from the middle of a stream."""
    return {"candidates": [{"content": gemini_says(*parts)["candidates"][0]["content"]}]}


def gemini_stream(*chunks, then=b"", **options):
    content = b"".join(b"data: %b\r\n\r\n" % json.dumps(chunk).encode() for chunk in chunks)
    return Canned(content + then, content_type="text/event-stream", **options)


def bedrock_says(*blocks, reason="end_turn", **usage):
    """Return a reply of Converse. Each block is a string of text or a content block."""
    content = [{"text": block} if isinstance(block, str) else block for block in blocks]
    return {
        "output": {"message": {"role": "assistant", "content": content}},
        "stopReason": reason,
        "usage": usage or {"inputTokens": 10, "outputTokens": 5, "totalTokens": 15},
        "metrics": {"latencyMs": 7},
    }


def bedrock_delta(index, **delta):
    return {"contentBlockDelta": {"contentBlockIndex": index, "delta": delta, "p": "abc"}}


def bedrock_stream(*events, **options):
    """Encode events, each given as `{type: payload}`. Each has headers of other types than string, too."""
    content = b""
    for event in events:
        ((name, payload),) = event.items()
        kind = "exception" if name.endswith("Exception") else "event"
        headers = b"\x04flag\x00\x04time\x08" + bytes(8) + b"\x04blob\x06\x00\x01\xff"
        for key, value in ((f":{kind}-type", name), (":message-type", kind)):
            headers += struct.pack(f">B{len(key)}sBH", len(key), key.encode(), 7, len(value)) + value.encode()
        rest = headers + json.dumps(payload).encode()
        frame = struct.pack(">II", len(rest) + 16, len(headers))
        frame += struct.pack(">I", zlib.crc32(frame)) + rest
        content += frame + struct.pack(">I", zlib.crc32(frame))
    return Canned(content, content_type="application/vnd.amazon.eventstream", **options)


def joined(protocol, request, content):
    """Return a stream reader that has been given a whole stream, one byte at a time."""
    reader = protocol.stream_reader(request)
    for index in range(len(content) + 1):
        reader.feed(content[index : index + 1])
    return reader


def served(protocol, request, body):
    """Return the response that carries an unstreamed body to the client that made `request`."""
    if request.stream:
        return Canned(b"".join(protocol.write_stream(body, request)), content_type=protocol.content_type(request))
    headers, body = protocol.split_headers(body)
    return Canned(body, headers=headers)
