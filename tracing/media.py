"""Keeping images, audio and documents once, although every later turn of a conversation repeats them.

Every dialect writes them as base64. In a stored row, a long run of it is replaced by a reference to its SHA-256.
"""

from __future__ import annotations

import functools
import hashlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from .rows import Row

if TYPE_CHECKING:
    import pyarrow as pa

MIN_CHARACTERS = 16_384
REFERENCE = re.compile(r"\[base64:([0-9a-f]{64})\]")
_COLUMNS = ("input", "output", "content", "events")
_RUN = re.compile(r"[A-Za-z0-9+/_-]*")
_STRIDE = MIN_CHARACTERS // 2
_MIN_ALPHABET = 24  # distinct characters; a run with fewer, such as hex digits or a DNA sequence, stays text
_SAMPLE_STEP = 31
_ESCAPE_LENGTH = len("u0000")
_SLICE_BYTES = 16 << 20

MediaLoader = Callable[[str], str | None]  # the text that has a digest, or None if the store does not know it


@dataclass
class Media:
    """What was taken out of some rows."""

    texts: dict[str, str] = field(default_factory=dict)  # by digest
    uses: set[tuple[str, str]] = field(default_factory=set)  # a trace id and a digest


def extract_media(rows: list[Row]) -> tuple[list[Row], Media]:
    """Return the rows with references in place of their media, and the media. The given rows stay as they are."""
    media, lean = Media(), list(rows)
    for column in _COLUMNS:
        for place in [place for place, row in enumerate(rows) if len(row.get(column) or "") >= MIN_CHARACTERS]:
            text, pieces, done = rows[place][column], [], 0
            for start, end in _long_runs(text):
                digest = digest_of(text[start:end])
                media.texts.setdefault(digest, text[start:end])
                media.uses.add((rows[place]["trace_id"], digest))
                pieces += [text[done:start], f"[base64:{digest}]"]
                done = end
            if pieces:
                lean[place] = lean[place] | {column: "".join([*pieces, text[done:]])}
    return lean, media


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def restore_text(text: str, load: MediaLoader) -> str:
    return REFERENCE.sub(lambda reference: load(reference[1]) or reference[0], text)


def restore_rows(rows: list[Row], load: MediaLoader) -> list[Row]:
    load = functools.cache(load)
    return [row | {name: restore_text(row[name], load) for name in _COLUMNS if row.get(name)} for row in rows]


def restore_table(table: pa.Table, load: MediaLoader) -> Iterator[pa.Table]:
    """Yield a table in slices of bounded size, with the media back in its text columns. There is at least one slice."""
    import pyarrow as pa
    import pyarrow.compute as pc

    texts = [place for place, kind in enumerate(table.schema.types) if kind in (pa.string(), pa.large_string())]
    places = [place for place in texts if pc.any(pc.match_substring(table.column(place), "[base64:")).as_py()]
    if not places:
        yield table
        return
    start, size, rows = 0, 0, []
    for end, row in enumerate(zip(*(table.column(place).to_pylist() for place in places), strict=True), start=1):
        rows.append([text and restore_text(text, load) for text in row])
        size += sum(len(text or "") for text in rows[-1])
        if size >= _SLICE_BYTES or end == len(table):
            part = table[start:end]
            for place, values in zip(places, zip(*rows, strict=True), strict=True):
                part = part.set_column(place, table.field(place), pa.array(values, table.field(place).type))
            start, size, rows = end, 0, []
            yield part


def _long_runs(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each long run of base64. Prose is looked at in only a few places."""
    probe = 0
    while probe < len(text):
        end = probe + _run_length(text, probe)
        if end - probe >= MIN_CHARACTERS - _STRIDE:
            start = probe - _run_length(text[max(probe - _STRIDE, 0) : probe][::-1], 0)
            start += _ESCAPE_LENGTH if text[start - 1 : start] == "\\" else 0  # JSON's escapes stay whole
            if end - start >= MIN_CHARACTERS and len(set(text[start:end:_SAMPLE_STEP])) >= _MIN_ALPHABET:
                yield start, end
        probe = end + _STRIDE


def _run_length(text: str, start: int) -> int:
    run = _RUN.match(text, start)
    return run.end() - start if run else 0
