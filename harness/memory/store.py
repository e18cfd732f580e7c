"""Which of a user's memories a task gets."""

import array
import dataclasses
import itertools
import json
import re
import sqlite3
import time
from dataclasses import dataclass

from ...core.errors import CheckreinError, NotFoundError
from ...core.service import Service, operation
from ...tracing.privacy.filters import PrivacyFilter, workspace_filter
from ...tracing.privacy.rules import pseudonym
from ...tracing.queries.records import PruneRequest
from .records import LONGEST_TEXT, IndexedMemory, Kind, Memory, MemoryChanges, RecallQuery, RecallResult

MOST = {"lesson": 5, "note": 10, "fact": 20}
RECENCY_WEIGHT = IMPORTANCE_WEIGHT = 0.1  # beside a cosine, so they decide among those that are about as similar
HALF_LIFE_NS = 30 * 86_400 * 10**9
SEED_FACTS = 3
LEAST_SEED_COSINE = 0.15
HOPS = 2
USER = "user"  # the entity that nearly every fact touches, so no path leads through it


def standing(memory: Memory, now_ns: int) -> float:
    recency = float(0.5 ** (max(now_ns - memory.time_ns, 0) / HALF_LIFE_NS))
    return RECENCY_WEIGHT * recency + IMPORTANCE_WEIGHT * memory.importance


def rank(memories: dict[str, Memory], cosines: dict[str, float], cue: RecallQuery) -> list[str]:
    """Ids, the best first. The kinds take turns, so that a tight budget leaves some of each."""
    now_ns = cue.until_ns or time.time_ns()
    best = sorted(memories, key=lambda id: -cosines[id] - standing(memories[id], now_ns))
    by_kind = {kind: [id for id in best if memories[id].kind == kind] for kind in MOST}
    by_kind["fact"] = _neighbourhood({id: memories[id] for id in by_kind["fact"]}, cosines, cue.text)
    turns = itertools.zip_longest(*(ids[: MOST[kind]] for kind, ids in by_kind.items()))
    return [id for turn in turns for id in turn if id]


def _neighbourhood(facts: dict[str, Memory], cosines: dict[str, float], text: str) -> list[str]:
    """The most similar facts, and those within reach of their entities or of one that the text names. Nearest first."""
    ends = {id: {entity.casefold() for entity in fact.entities} - {USER} for id, fact in facts.items()}
    found = dict.fromkeys([id for id in facts if cosines[id] >= LEAST_SEED_COSINE][:SEED_FACTS])
    text = text.casefold()
    reached = {entity for entities in ends.values() for entity in entities if _is_named(entity, text)}
    for _ in range(HOPS):
        reached = reached.union(*(ends[id] for id in found))
        found |= dict.fromkeys(id for id in facts if ends[id] & reached)
    return list(found)


def _is_named(entity: str, text: str) -> bool:
    return entity in text and bool(re.search(rf"(?<!\w){re.escape(entity)}(?!\w)", text))


# JOINED: Memories in the catalog. Each read and write is within one user, who is known by a pseudonym.


MOST_FOR_A_USER = 1000


@dataclass(frozen=True)
class ListedMemory:
    id: str
    user: str  # as traces show it
    memory: Memory


class MemoryStore(Service):
    @operation("memory", "read")
    def recall(self, user: str, cue: RecallQuery, unsaved: MemoryChanges) -> RecallResult:
        """As if the `unsaved` changes had been made. It writes nothing."""
        import numpy as np

        owner = pseudonym(user)
        with self.catalog.read() as db:
            rows = db.execute("SELECT * FROM memories WHERE owner = ? AND time_ns <= ?", (owner, cue.until_ns or 9e18))
            stored = {row["id"]: (_memory(row), row["embedder"], row["vector"]) for row in rows}
        stored = {id: each for id, each in stored.items() if id not in unsaved.outdated}
        stored |= {each.memory.id_for(owner): (each.memory, each.embedder, _packed(each)) for each in unsaved.kept}
        query, memories, cosines, stale = np.array(cue.vector, np.float32), {}, {}, []
        for id, (memory, embedder, vector) in stored.items():
            if memory.kind not in cue.kinds or (memory.kind == "lesson" and memory.agent != cue.agent):
                continue
            if embedder == cue.embedder and len(vector) == query.nbytes:
                memories[id], cosines[id] = memory, float(np.frombuffer(vector, np.float32) @ query)
            else:
                stale.append(memory)
        return RecallResult({id: memories[id] for id in rank(memories, cosines, cue)}, stale)

    @operation("memory")
    def change(self, user: str, changes: MemoryChanges) -> None:
        """Under this workspace's privacy rules. Past the limit, the oldest and least important memories go."""
        guard, owner = workspace_filter(self.workspace), pseudonym(user)
        shown = user if guard.text(user) == user else owner
        rows = [_row(owner, shown, guard, each) for each in changes.kept if guard.rules.capture_content]
        with self.catalog.write() as db:
            db.executemany("DELETE FROM memories WHERE owner = ? AND id = ?", [(owner, id) for id in changes.outdated])
            db.executemany("INSERT OR REPLACE INTO memories VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
            (count,) = db.execute("SELECT count(*) FROM memories WHERE owner = ?", (owner,)).fetchone()
            if count > MOST_FOR_A_USER:
                now, held = time.time_ns(), db.execute("SELECT * FROM memories WHERE owner = ?", (owner,))
                worst = sorted(held, key=lambda row: standing(_memory(row), now))[: count - MOST_FOR_A_USER]
                db.executemany("DELETE FROM memories WHERE id = ?", [(row["id"],) for row in worst])

    @operation("memory", split_argument="renewed")
    def reindex(self, user: str, renewed: list[IndexedMemory]) -> None:
        """Give memories another model's vectors. One that was forgotten meanwhile stays so."""
        owner = pseudonym(user)
        rows = [(each.embedder, _packed(each), each.memory.id_for(owner)) for each in renewed]
        with self.catalog.write() as db:
            db.executemany("UPDATE memories SET embedder = ?, vector = ? WHERE id = ?", rows)

    @operation("read")
    def newest(
        self, user: str | None = None, kind: Kind | None = None, limit: int = MOST_FOR_A_USER
    ) -> list[ListedMemory]:
        where, values = _picked(user, kind, [])
        with self.catalog.read() as db:
            newest = f"SELECT rowid FROM memories WHERE {where} ORDER BY time_ns DESC LIMIT ?"
            rows = db.execute(
                f"SELECT * FROM memories WHERE rowid IN ({newest}) ORDER BY time_ns DESC", [*values, limit]
            )
            return [ListedMemory(row["id"], row["user"], _memory(row)) for row in rows]

    @operation()
    def forget(self, ids: list[str], user: str | None = None, kind: Kind | None = None) -> int:
        """Those for which all that is given holds. Their bytes have left the catalog when this returns."""
        if not ids and user is None:
            raise CheckreinError("Say what to forget: give ids from `checkrein memory list`, or --user.")
        where, values = _picked(user, kind, ids)
        with self.catalog.write() as db:
            gone = {row["id"] for row in db.execute(f"DELETE FROM memories WHERE {where} RETURNING id", values)}
            if unknown := [id for id in ids if id not in gone]:
                raise NotFoundError(
                    f"No memory matches {', '.join(unknown)}, so nothing was forgotten. "
                    "Take whole ids from `checkrein memory list`."
                )
        if gone:
            self.catalog.erase_deleted()
        return len(gone)

    @operation()
    def count_pruned(self, pruning: PruneRequest, trace_ids: list[str]) -> int:
        """How many the triggers delete for a pruning that takes these traces."""
        owners = json.dumps([pseudonym(user) for user in pruning.users])
        query = """
            SELECT count(*) FROM memories WHERE trace_id IN (SELECT value FROM json_each(?))
            OR (? AND (? OR owner IN (SELECT value FROM json_each(?))) AND time_ns < coalesce(?, 9e18))
        """
        values = (json.dumps(trace_ids), not pruning.trace_ids, not pruning.users, owners, pruning.before_ns)
        with self.catalog.read() as db:
            return int(db.execute(query, values).fetchone()[0])


def _picked(user: str | None, kind: Kind | None, ids: list[str]) -> tuple[str, list[str]]:
    given = {
        "owner = ?": None if user is None else pseudonym(user),
        "kind = ?": kind,
        "id IN (SELECT value FROM json_each(?))": json.dumps(ids) if ids else None,
    }
    conditions = {sql: value for sql, value in given.items() if value is not None}
    return " AND ".join(conditions) or "true", list(conditions.values())


def _row(owner: str, user: str, guard: PrivacyFilter, indexed: IndexedMemory) -> tuple[object, ...]:
    text, *entities = (guard.text(each)[:LONGEST_TEXT] for each in (indexed.memory.text, *indexed.memory.entities))
    memory = dataclasses.replace(indexed.memory, text=text, time_ns=min(indexed.memory.time_ns, time.time_ns()))
    vector = _packed(indexed) if text == indexed.memory.text else b""  # a vector would give away what was redacted
    said = (memory.kind, text, memory.importance, json.dumps(entities), memory.agent, memory.trace_id, memory.time_ns)
    return memory.id_for(owner), owner, user, *said, indexed.embedder, vector


def _memory(row: sqlite3.Row) -> Memory:
    fields = {field.name: row[field.name] for field in dataclasses.fields(Memory)}
    return Memory(**fields | {"entities": json.loads(row["entities"])})


def _packed(indexed: IndexedMemory) -> bytes:
    return array.array("f", indexed.vector).tobytes()
