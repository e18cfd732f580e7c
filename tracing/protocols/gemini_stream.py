"""Join the chunks of a streamed Gemini reply, and split a reply into chunks."""

import json
import re
from collections.abc import Iterator
from typing import Any

from .base import Body, StreamReader, without
from .gemini_messages import read_call, text_of
from .sse import parse_body

_ARRAY_PUNCTUATION = re.compile(r"[\s\[\],]*")
_PATH_STEP = re.compile(r"\.([^.\[]+)|\[(\d+)\]|\[['\"](.*?)['\"]\]")
_ARGUMENT_VALUES = ("stringValue", "numberValue", "boolValue")


class _StreamedCandidate:
    """One of the alternative answers, which Gemini calls candidates, in a streamed reply.

    Pieces of plain text are concatenated. A part with a signature is kept unchanged.
    """

    def __init__(self) -> None:
        self.fields: Body = {}
        self._parts: list[Body] = []
        self._open_call: Body | None = None

    def add(self, piece: Body) -> list[Body]:
        """Add `piece`, this candidate's data from one chunk. Return the function call parts that are now complete."""
        if citations := piece.get("citationMetadata"):  # each chunk has only its own
            known = self.fields.get("citationMetadata", {})
            piece = piece | {"citationMetadata": known | {k: [*known.get(k, ()), *v] for k, v in citations.items()}}
        self.fields |= {name: value for name, value in piece.items() if value not in (None, {}) and name != "content"}
        complete = []
        for part in (piece.get("content") or {}).get("parts") or ():
            if "functionCall" in part:
                complete += self._add_call(part)
            elif not part.keys() <= {"text", "thought"}:
                self._parts.append(part)
            elif part.get("text"):
                last = self._parts[-1] if self._parts else {}
                if not isinstance(last.get("text"), list) or last.get("thought") != part.get("thought"):
                    self._parts.append(last := part | {"text": []})
                last["text"].append(part["text"])
        return complete

    def whole(self) -> Body:
        parts = [part | {"text": "".join(part["text"])} if "text" in part else part for part in self._parts]
        return {"content": {"role": "model", "parts": parts}} | self.fields

    def _add_call(self, part: Body) -> list[Body]:
        """Add `part`, which is a tool call or a fragment of one, since Vertex AI can stream a call's arguments.

        Return a list with the whole call if it is now complete, and otherwise an empty list.
        """
        piece = part["functionCall"]
        if piece.get("name") or self._open_call is None:
            self._open_call = part | {"functionCall": without(piece, "partialArgs", "willContinue")}
            self._parts.append(self._open_call)
        whole = self._open_call
        whole |= without(part, "functionCall")
        for argument in piece.get("partialArgs") or ():
            _add_argument(whole["functionCall"].setdefault("args", {}), argument)
        if piece.get("willContinue"):
            return []
        self._open_call = None
        return [whole]


class GeminiReader(StreamReader):
    """Reads a streamed Gemini reply.

    The reply consists of server-sent events if the request's URL had `alt=sse`. Otherwise, it is one JSON array.

    Args:
        ids: The ids to give to tool calls that arrive without one.
    """

    def __init__(self, ids: Iterator[str]) -> None:
        super().__init__()
        self._ids = ids
        self._head: Body = {}
        self._candidates: dict[int, _StreamedCandidate] = {}
        self._unparsed = b""
        self._is_array: bool | None = None

    def decode(self, data: bytes) -> list[Body]:
        self._unparsed += data
        if self._is_array is None and (start := self._unparsed.lstrip()[:1]):
            self._is_array = start in b"[{"
        if self._is_array:
            return self._array_items() if b"}" in data else []
        events = super().decode(data)
        if data:
            self._unparsed = data if events else self._unparsed
            return events
        last = parse_body(re.split(rb"\n\r?\n", self._unparsed.strip())[-1])  # an error follows as plain JSON
        return [*events, last] if isinstance(last, dict) and "error" in last else events

    def add(self, event: Body) -> str:
        usage = event.get("usageMetadata") or {}
        has_counts = any(name.endswith("TokenCount") for name in usage)  # the counts are cumulative
        self._head |= without(event, "candidates", *(() if has_counts else ("usageMetadata",)))
        text = ""
        for piece in event.get("candidates") or ():
            if (index := piece.get("index") or 0) not in self._candidates:
                self._candidates[index] = _StreamedCandidate()
            complete, parts = self._candidates[index].add(piece), (piece.get("content") or {}).get("parts") or []
            self.has_output = self.has_output or any(part != {"text": ""} for part in parts)
            if index == 0:
                text += text_of(parts)
                self._complete_calls += [read_call(part, next(self._ids)) for part in complete]
        reasons = [candidate.fields.get("finishReason") for candidate in self._candidates.values()]
        self.finished = all(reasons or [(self._head.get("promptFeedback") or {}).get("blockReason")])
        return text

    def body(self) -> Body:
        candidates = [self._candidates[index].whole() for index in sorted(self._candidates)]
        return {"candidates": candidates} | self._head if candidates else dict(self._head)

    def _array_items(self) -> list[Body]:
        text, items, start = self._unparsed.decode(errors="surrogateescape"), [], 0
        while skipped := _ARRAY_PUNCTUATION.match(text, start):
            try:
                item, start = json.JSONDecoder().raw_decode(text, skipped.end())
            except ValueError:
                break
            items.append(item)
        self._unparsed = text[start:].encode(errors="surrogateescape")
        return items


def stream_chunks(body: Body) -> Iterator[Body]:
    """Split the complete reply `body` into the chunks that Gemini would send to stream it.

    Each part of the content gets one chunk. The last of those also has the finish reason and the usage.
    """
    pieces = []
    for candidate in body.get("candidates") or ():
        content = candidate.get("content") or {}
        own = [{"content": content | {"parts": [part]}} for part in content.get("parts") or ()] or [candidate]
        pieces += [piece | without({"index": candidate.get("index")}) for piece in own[:-1]] + [candidate | own[-1]]
    head = {name: body[name] for name in ("modelVersion", "responseId", "createTime") if name in body}
    yield from ({"candidates": [piece]} | head for piece in pieces[:-1])
    if last := without(body | {"candidates": pieces[-1:] or None}, "error"):
        yield last
    if body.get("error"):
        yield {"error": body["error"]}


def _add_argument(arguments: Body, piece: Body) -> None:
    """Add `piece`, one streamed fragment of a tool call, to `arguments` at the JSON path that it names.

    If there is already text at that path, the fragment is appended to it.
    """
    steps = [int(index) if index else name or quoted for name, index, quoted in _PATH_STEP.findall(piece["jsonPath"])]
    value = next((piece[name] for name in _ARGUMENT_VALUES if name in piece), None)
    holder: Any = arguments
    for step, following in zip(steps, [*steps[1:], None], strict=True):
        if isinstance(step, int):
            holder += [None] * (step + 1 - len(holder))
        known = holder[step] if isinstance(step, int) else holder.get(step)
        if following is None:
            holder[step] = known + (value or "") if isinstance(known, str) else value
        else:
            holder[step] = known or ([] if isinstance(following, int) else {})
            holder = holder[step]
