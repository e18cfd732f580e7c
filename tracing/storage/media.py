"""Storing images, audio and documents once, although every later turn of a conversation repeats them.

Every dialect writes media as base64. In a stored row, a long run of base64 is replaced with a reference to its SHA-256
digest. `MediaFiles` keeps the extracted text in a workspace.
"""

from __future__ import annotations

import functools
import hashlib
import os
import re
import sqlite3
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from ...core.workspace import Workspace
from ..rows import Row
from .checksums import DamagedError
from .disk import sync_folder, write_file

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

MediaLoader = Callable[[str], str | None]  # returns a digest's text, or None if it is not stored

_GZIP = 31  # zlib's code for that container


@dataclass
class Media:
    """The media that were extracted from a batch of rows."""

    texts: dict[str, str] = field(default_factory=dict)  # by digest
    uses: set[tuple[str, str]] = field(default_factory=set)  # (trace id, digest)


def extract_media(rows: list[Row]) -> tuple[list[Row], Media]:
    """Take the long base64 texts, such as images, out of `rows`, and return `(new_rows, media)`.

    In `new_rows`, each such text is replaced with a reference to its digest. `media` has the texts. The given rows are
    not modified.
    """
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
    """Put images and other media back into stored text, by replacing each media reference with its base64 data.

    `load` returns the data for a reference's digest. A reference that `load` cannot find is left as it is.
    """
    return REFERENCE.sub(lambda reference: load(reference[1]) or reference[0], text)


def restore_rows(rows: list[Row], load: MediaLoader) -> list[Row]:
    load = functools.cache(load)
    return [row | {name: restore_text(row[name], load) for name in _COLUMNS if row.get(name)} for row in rows]


def restore_table(table: pa.Table, load: MediaLoader) -> Iterator[pa.Table]:
    """Yield the rows of `table`, with each reference to an image or other media replaced by its base64 data.

    `load` returns the data for a reference's digest. To limit memory, the rows may be yielded as several smaller
    tables. At least one table is yielded, even if `table` is empty.
    """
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
    """Yield the start and end index of each long stretch of base64 in `text`.

    Only positions at fixed intervals are tested, so text without base64 is scanned quickly.
    """
    probe = 0
    while probe < len(text):
        end = probe + _run_length(text, probe)
        if end - probe >= MIN_CHARACTERS - _STRIDE:
            start = probe - _run_length(text[max(probe - _STRIDE, 0) : probe][::-1], 0)
            start += _ESCAPE_LENGTH if text[start - 1 : start] == "\\" else 0  # do not split a JSON escape
            if end - start >= MIN_CHARACTERS and len(set(text[start:end:_SAMPLE_STEP])) >= _MIN_ALPHABET:
                yield start, end
        probe = end + _STRIDE


def _run_length(text: str, start: int) -> int:
    run = _RUN.match(text, start)
    return run.end() - start if run else 0


class MediaFiles:
    """The images, audio and documents that a workspace stores.

    Each item is one gzip file, named after its digest. The catalog lists the traces that use each item.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._catalog, self.folder = workspace.catalog, workspace.home / "media"

    def path(self, digest: str) -> Path:
        return self.folder / f"{digest}.gz"

    def write(self, media: Media) -> None:
        """Write and fsync a file for each item of `media` that has none yet.

        Call `register` next. Until then no trace is known to use the files, so `sweep` may delete them.
        """
        missing = {digest: text for digest, text in media.texts.items() if not self._has(digest, len(text))}
        for digest, text in missing.items():
            self.folder.mkdir(exist_ok=True)
            packer = zlib.compressobj(wbits=_GZIP, strategy=zlib.Z_HUFFMAN_ONLY)  # base64 has few repeats
            draft = self.folder / f"{uuid.uuid4().hex}.new"
            write_file(draft, packer.compress(text.encode()) + packer.flush())
            with suppress(FileNotFoundError):  # swept in the meantime; `register` writes it again
                draft.replace(self.path(digest))
        if missing:
            sync_folder(self.folder)

    def register(self, db: sqlite3.Connection, media: Media) -> None:
        """Record which traces use the media, in the transaction that stores their rows."""
        self.write(media)
        db.executemany("INSERT OR IGNORE INTO media_uses VALUES (?, ?)", media.uses)

    def load(self, digest: str) -> str | None:
        """Return the base64 text that has this digest, or None if no trace uses it.

        Raise DamagedError if its file is missing or damaged.
        """
        if (text := self.read(digest)) is None:
            with self._catalog.read() as db:
                if db.execute("SELECT 1 FROM media_uses WHERE digest = ?", (digest,)).fetchone():
                    raise DamagedError(self.path(digest), self.fault(digest))
        return text

    def read(self, digest: str) -> str | None:
        """Return the base64 text of the media file with this digest, or None if the file is missing or damaged."""
        try:
            text = zlib.decompress(self.path(digest).read_bytes(), _GZIP).decode()
        except (FileNotFoundError, zlib.error, UnicodeDecodeError):
            return None
        return text if digest_of(text) == digest else None

    def fault(self, digest: str) -> str:
        """Return the reason why `read` returned None."""
        return "its checksum is wrong" if self.path(digest).exists() else "it is missing"

    def uses(self) -> list[tuple[str, str]]:
        """Return a `(trace id, digest)` pair for each trace and each media item that the trace uses."""
        with self._catalog.read() as db:
            return [(trace_id, digest) for trace_id, digest in db.execute("SELECT trace_id, digest FROM media_uses")]

    def forget(self, trace_ids: Iterable[str]) -> None:
        """Record that these traces no longer use any media. `sweep` then deletes the files that no trace uses."""
        with self._catalog.write() as db:
            db.executemany("DELETE FROM media_uses WHERE trace_id = ?", ((trace_id,) for trace_id in trace_ids))

    def forget_digests(self, digests: Iterable[str]) -> None:
        with self._catalog.write() as db:
            db.executemany("DELETE FROM media_uses WHERE digest = ?", ((digest,) for digest in digests))

    def sweep(self) -> None:
        """Delete the media files that no trace uses.

        Unused files are first found without a lock. Writers are blocked only while those files are checked again and
        deleted.
        """
        with self._catalog.read() as db:
            used = set(digests_in(db))
        unused = [path for path in self.folder.glob("*") if path.stem not in used]
        with self._catalog.write() as db:
            for path in unused:
                if not db.execute("SELECT 1 FROM media_uses WHERE digest = ?", (path.stem,)).fetchone():
                    path.unlink(missing_ok=True)

    def _has(self, digest: str, length: int) -> bool:
        """Return whether the file for `digest` is complete: its gzip trailer must give the expected `length`."""
        try:
            with self.path(digest).open("rb") as file:
                file.seek(-4, os.SEEK_END)
                return int.from_bytes(file.read(), "little") == length
        except OSError:
            return False


def digests_in(db: sqlite3.Connection) -> list[str]:
    """Return the digests of all media in use."""
    return [digest for (digest,) in db.execute("SELECT DISTINCT digest FROM media_uses")]
