"""Reads and writes AWS's binary event stream, whose payloads are JSON.

A frame consists of its own length, the length of its headers, a checksum of both lengths, the headers, the payload, and
a checksum of everything before it. A decoded event is the dict `{type: payload}`, as in boto3. A decoded exception is
`{"error": {"code": ..., "message": ...}}`.
"""

import struct
import zlib
from typing import Any

from ...core.jsontext import to_json, to_text
from .sse import parse_body

CONTENT_TYPE = "application/vnd.amazon.eventstream"

_PRELUDE = struct.Struct(">III")
_STRING = 7
_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}  # of a header's value, by its type


class FrameDecoder:
    """Parses an event stream from bytes that may be cut anywhere."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def decode(self, chunk: bytes) -> list[dict[str, Any]]:
        """Return the events that `chunk` completes. Raise `ValueError` if a checksum is wrong."""
        self._buffer += chunk
        events = []
        while len(self._buffer) >= _PRELUDE.size:
            length, headers_length, checksum = _PRELUDE.unpack_from(self._buffer)
            if checksum != zlib.crc32(self._buffer[:8]) or length < _PRELUDE.size + headers_length + 4:
                raise ValueError("the response is not an AWS event stream")
            if len(self._buffer) < length:
                break
            frame = bytes(self._buffer[:length])
            del self._buffer[:length]
            if int.from_bytes(frame[-4:]) != zlib.crc32(frame[:-4]):
                raise ValueError("an event's checksum is wrong")
            end = _PRELUDE.size + headers_length
            events.append(_event(_read_headers(frame[_PRELUDE.size : end]), parse_body(frame[end:-4] or b"{}")))
        return events


def encode_frame(event: dict[str, Any]) -> bytes:
    """Encode one event or exception as a binary frame of AWS's event stream."""
    ((name, payload),) = event.items()
    kind = "event"
    if name == "error":
        code = payload.get("code") or "InternalServerException"
        kind, name, payload = "exception", code[0].lower() + code[1:], {"message": payload.get("message")}
    fields = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
    headers = b"".join(_string_header(key.encode(), value.encode()) for key, value in fields.items())
    content = headers + to_json(payload).encode()
    lengths = struct.pack(">II", _PRELUDE.size + len(content) + 4, len(headers))
    frame = lengths + zlib.crc32(lengths).to_bytes(4) + content
    return frame + zlib.crc32(frame).to_bytes(4)


def _string_header(name: bytes, value: bytes) -> bytes:
    return bytes([len(name)]) + name + struct.pack(">BH", _STRING, len(value)) + value


def _read_headers(data: bytes) -> dict[str, str]:
    """Parse a frame's binary headers. Return those whose values are strings, and skip the others."""
    headers, start = {}, 0
    while start < len(data):
        end = start + 1 + data[start]
        name, kind, start = data[start + 1 : end].decode(), data[end], end + 1
        if kind in _FIXED_SIZES:
            start += _FIXED_SIZES[kind]
            continue
        end = start + 2 + int.from_bytes(data[start : start + 2])
        if kind == _STRING:
            headers[name] = data[start + 2 : end].decode()
        start = end
    return headers


def _event(headers: dict[str, str], payload: Any) -> dict[str, Any]:
    if headers.get(":message-type", "event") == "event":
        return {headers[":event-type"]: payload}
    code = headers.get(":exception-type") or headers.get(":error-code") or "InternalServerException"
    fields = payload if isinstance(payload, dict) else {"message": payload}
    message = fields.get("message") or fields.get("Message") or headers.get(":error-message") or code
    return {"error": {"code": code[0].upper() + code[1:], "message": to_text(message)}}
