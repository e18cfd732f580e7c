"""A conversation as JSON and as a digest. It grows at its end, so each message is encoded only once."""

import hashlib

from ..core.messages import Message
from ..tracing.genai import encode_input


class Transcript:
    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._encoded: list[str] = []
        self._hash = hashlib.sha256()

    def json(self, messages: list[Message]) -> str:
        self._follow(messages)
        return f"[{','.join(self._encoded)}]"

    def digest(self, messages: list[Message]) -> str:
        self._follow(messages)
        return self._hash.hexdigest()[:16]

    def _follow(self, messages: list[Message]) -> None:
        if messages[: len(self._messages)] != self._messages:
            self._encoded, self._hash = [], hashlib.sha256()
        for message in messages[len(self._encoded) :]:
            self._encoded.append(encode_input([message])[1:-1])
            self._hash.update(self._encoded[-1].encode())
        self._messages = messages
