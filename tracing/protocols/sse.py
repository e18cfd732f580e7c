"""Reading and writing server-sent events whose data is JSON."""

import json
from typing import Any

import orjson

from ...core.jsontext import replace_surrogate_escapes, to_json


class EventDecoder:
    """Parses a stream of server-sent events from bytes that may be cut anywhere.

    Event names are ignored, because every protocol repeats them in the data.
    """

    def __init__(self) -> None:
        self._partial_line: list[bytes] = []
        self._data: list[bytes] = []
        self._after_return = False

    def decode(self, chunk: bytes) -> list[dict[str, Any]]:
        """Return the JSON objects of the events that `chunk` completes. An empty chunk marks the end of the stream.

        Data that is not a JSON object, such as `[DONE]`, is skipped.
        """
        chunk = chunk or b"\n\n\n"
        after_return, self._after_return = self._after_return, chunk.endswith(b"\r")
        if after_return:
            chunk = chunk.removeprefix(b"\n")
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        self._partial_line.append(chunk)
        if b"\n" not in chunk:
            return []
        *lines, rest = b"".join(self._partial_line).split(b"\n")
        self._partial_line = [rest] if rest else []
        events = []
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(line[5:])
            elif not line and self._data:
                data, self._data = b"\n".join(self._data), []
                if isinstance(event := parse_body(data), dict):
                    events.append(event)
        return events


def encode_event(data: dict[str, Any] | str, name: str | None = None) -> bytes:
    """Encode one server-sent event. A dict is written as JSON, and a string such as `[DONE]` is written unchanged."""
    head = f"event: {name}\n" if name else ""
    return f"{head}data: {data if isinstance(data, str) else to_json(data)}\n\n".encode()


def parse_body(content: bytes) -> Any:
    """Parse JSON. Return the content as text if it is not JSON."""
    try:
        return orjson.loads(content)
    except orjson.JSONDecodeError:
        text = content.decode(errors="replace")
    try:  # orjson rejects NaN and lone surrogates, which the providers' SDKs accept
        return json.loads(replace_surrogate_escapes(text))
    except (ValueError, RecursionError):
        return text
