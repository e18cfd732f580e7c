"""Cached answers, which all processes share that use one workspace, or one API key."""

import time
from dataclasses import dataclass

from ...core.backend import Service, operation
from ...core.caller import current_caller
from ...core.jsontext import from_json, to_json
from ...tracing.privacy.guard import Guard, guard_of
from ..models import ModelReply
from ..steps import ToolResult


@dataclass(frozen=True)
class CacheEntry:
    trace_id: str  # of the task that made it
    saving: str  # the mark for a call that it answers
    reply: ModelReply | None = None
    result: ToolResult | None = None

    def passes(self, guard: Guard) -> bool:
        """A hit must be exact, so an answer that the privacy rules would change is not kept at all."""
        text = self.result.content if self.result else to_json(self.reply and self.reply.message)
        return guard.rules.capture_content and guard.text(text) == text


@dataclass(frozen=True)
class CacheLookup:
    key: str
    user: str | None  # a pseudonym
    seconds: float
    until_a_write: bool  # by this user


class CacheStore(Service):
    @operation("memory")
    def find(self, wanted: CacheLookup) -> CacheEntry | int:
        """The answer, or else the number of an empty place for it.

        A write or a prune takes that place away too, so that what was read before them is never kept after them.
        """
        key, now, life_ns = _own_key(wanted), time.time_ns(), int(min(wanted.seconds * 1e9, 4e18))
        with self.catalog.read() as db:
            query = "SELECT answer FROM cached WHERE key = ? AND answer IS NOT NULL AND made_ns > ? AND expires_ns > ?"
            row = db.execute(query, (key, now - life_ns, now)).fetchone()
        if row:
            return from_json(CacheEntry, row["answer"])
        with self.catalog.write() as db:
            db.execute("DELETE FROM cached WHERE expires_ns <= ?", (now,))
            db.execute("DELETE FROM cached WHERE key = ? AND made_ns <= ?", (key, now - life_ns))
            db.execute(
                "INSERT OR IGNORE INTO cached (key, user, until_a_write, made_ns, expires_ns) VALUES (?, ?, ?, ?, ?)",
                (key, wanted.user, wanted.until_a_write, now, now + life_ns),
            )
            return int(db.execute("SELECT place FROM cached WHERE key = ?", (key,)).fetchone()["place"])

    @operation("memory")
    def keep(self, place: int, wanted: CacheLookup, answer: CacheEntry) -> None:
        if not answer.passes(guard_of(self.workspace)):
            return
        with self.catalog.write() as db:
            change = "UPDATE cached SET answer = ?, trace_id = ?, user = ? WHERE place = ? AND key = ?"
            db.execute(change, (to_json(answer), answer.trace_id, wanted.user, place, _own_key(wanted)))

    @operation("ingest")
    def wrote(self, user: str | None) -> None:
        with self.catalog.write() as db:
            db.execute("DELETE FROM cached WHERE user IS ? AND until_a_write", (user,))


def _own_key(wanted: CacheLookup) -> str:
    """Return the entry's key among those of the caller, so that no API key can answer the calls of another."""
    caller = current_caller()
    return f"{caller.name}\n{wanted.key}" if caller.has_key else wanted.key
