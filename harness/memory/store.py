"""Store memories in the catalog, and rank them for a task.

Every read and write is for one user, who is identified by a pseudonym.
"""

import array
import dataclasses
import itertools
import json
import re
import sqlite3
import time
from dataclasses import dataclass

from ...core.errors import CheckreinError, NotFoundError
from ...core.jsontext import to_stable_json
from ...core.service import Service, operation
from ...tracing.privacy.filters import PrivacyFilter, workspace_filter
from ...tracing.privacy.rules import pseudonym
from ...tracing.queries.records import PruneRequest
from .records import LONGEST_TEXT, IndexedMemory, Kind, Memory, MemoryChanges, RecallQuery, RecallResult

MAX_RECALLED = {"lesson": 5, "note": 10, "fact": 20}
RECENCY_WEIGHT = IMPORTANCE_WEIGHT = 0.1  # small next to a cosine, so they only break near-ties
HALF_LIFE_NS = 30 * 86_400 * 10**9
SEED_FACTS = 3
MIN_SEED_COSINE = 0.15
HOPS = 2
USER = "user"  # nearly every fact mentions this entity, so graph search skips it

MAX_PER_USER = 1000


def _priority(memory: Memory, now_ns: int) -> float:
    """Return the bonus that is added to a memory's similarity score for being recent and important."""
    recency = float(0.5 ** (max(now_ns - memory.time_ns, 0) / HALF_LIFE_NS))
    return RECENCY_WEIGHT * recency + IMPORTANCE_WEIGHT * memory.importance


def _rank(memories: dict[str, Memory], cosines: dict[str, float], query: RecallQuery) -> list[str]:
    """Return the ids of the memories to recall, the best first.

    The list alternates between notes, facts and lessons, so that it still has some of each kind if it is cut short to
    save tokens.
    """
    now_ns = query.until_ns or time.time_ns()
    best = sorted(memories, key=lambda id: -cosines[id] - _priority(memories[id], now_ns))
    by_kind = {kind: [id for id in best if memories[id].kind == kind] for kind in MAX_RECALLED}
    by_kind["fact"] = _related_facts({id: memories[id] for id in by_kind["fact"]}, cosines, query.text)
    turns = itertools.zip_longest(*(ids[: MAX_RECALLED[kind]] for kind, ids in by_kind.items()))
    return [id for turn in turns for id in turn if id]


def _related_facts(facts: dict[str, Memory], cosines: dict[str, float], text: str) -> list[str]:
    """Return the ids of the facts that are relevant to the query `text`.

    The facts most similar to `text` come first. Facts form a graph in which each links two entities, its subject and
    object. The search follows up to `HOPS` links from the entities of those first facts, and from any entity that
    `text` mentions.
    """
    ends = {id: {entity.casefold() for entity in fact.entities} - {USER} for id, fact in facts.items()}
    found = dict.fromkeys([id for id in facts if cosines[id] >= MIN_SEED_COSINE][:SEED_FACTS])
    text = text.casefold()
    reached = {entity for entities in ends.values() for entity in entities if _is_named(entity, text)}
    for _ in range(HOPS):
        reached = reached.union(*(ends[id] for id in found))
        found |= dict.fromkeys(id for id in facts if ends[id] & reached)
    return list(found)


def _is_named(entity: str, text: str) -> bool:
    return entity in text and bool(re.search(rf"(?<!\w){re.escape(entity)}(?!\w)", text))


@dataclass(frozen=True)
class ListedMemory:
    """A memory with its id and its user, for listings."""

    id: str
    user: str  # the user's id, or its pseudonym if the id is redacted
    memory: Memory


class MemoryStore(Service):
    """The service that stores users' memories."""

    @operation("memory", "read")
    def recall(self, user: str, query: RecallQuery, unsaved: MemoryChanges) -> RecallResult:
        """Return the user's memories that best match `query`.

        The search runs as if the `unsaved` changes had been made, but nothing is written.
        """
        import numpy as np

        owner = pseudonym(user)
        with self.catalog.read() as db:
            rows = db.execute(
                "SELECT * FROM memories WHERE owner = ? AND time_ns <= ?", (owner, query.until_ns or 9e18)
            )
            stored = {row["id"]: (_memory(row), row["embedder"], row["vector"]) for row in rows}
        stored = {id: each for id, each in stored.items() if id not in unsaved.outdated}
        stored |= {each.memory.id_for(owner): (each.memory, each.embedder, _pack_vector(each)) for each in unsaved.kept}
        query_vector, memories, cosines, stale = np.array(query.vector, np.float32), {}, {}, []
        for id, (memory, embedder, vector) in stored.items():
            if memory.kind not in query.kinds or (memory.kind == "lesson" and memory.agent != query.agent):
                continue
            if embedder == query.embedder and len(vector) == query_vector.nbytes:
                memories[id], cosines[id] = memory, float(np.frombuffer(vector, np.float32) @ query_vector)
            else:
                stale.append(memory)
        return RecallResult({id: memories[id] for id in _rank(memories, cosines, query)}, stale)

    @operation("memory")
    def change(self, user: str, changes: MemoryChanges) -> None:
        """Add and delete memories of `user`, as `changes` says. This workspace's privacy rules apply to the new ones.

        If the user then has more than `MAX_PER_USER` memories, the oldest and least important are deleted.
        """
        privacy, owner = workspace_filter(self.workspace), pseudonym(user)
        shown = user if privacy.text(user) == user else owner
        rows = [_row(owner, shown, privacy, each) for each in changes.kept if privacy.rules.capture_content]
        with self.catalog.write() as db:
            db.executemany("DELETE FROM memories WHERE owner = ? AND id = ?", [(owner, id) for id in changes.outdated])
            db.executemany("INSERT OR REPLACE INTO memories VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
            (count,) = db.execute("SELECT count(*) FROM memories WHERE owner = ?", (owner,)).fetchone()
            if count > MAX_PER_USER:
                now, held = time.time_ns(), db.execute("SELECT * FROM memories WHERE owner = ?", (owner,))
                worst = sorted(held, key=lambda row: _priority(_memory(row), now))[: count - MAX_PER_USER]
                db.executemany("DELETE FROM memories WHERE id = ?", [(row["id"],) for row in worst])

    @operation("memory", split_argument="renewed")
    def reindex(self, user: str, renewed: list[IndexedMemory]) -> None:
        """Update the stored vectors of a user's memories, after the embedding model has changed.

        `renewed` holds the memories with their new vectors. A memory that was deleted in the meantime stays deleted.
        """
        owner = pseudonym(user)
        rows = [(each.embedder, _pack_vector(each), each.memory.id_for(owner)) for each in renewed]
        with self.catalog.write() as db:
            db.executemany("UPDATE memories SET embedder = ?, vector = ? WHERE id = ?", rows)

    @operation("read")
    def newest(
        self, user: str | None = None, kind: Kind | None = None, limit: int = MAX_PER_USER
    ) -> list[ListedMemory]:
        """Return the newest memories, optionally of one user or one kind."""
        where, values = _where_clause(user, kind, [])
        with self.catalog.read() as db:
            newest = f"SELECT rowid FROM memories WHERE {where} ORDER BY time_ns DESC LIMIT ?"
            rows = db.execute(
                f"SELECT * FROM memories WHERE rowid IN ({newest}) ORDER BY time_ns DESC", [*values, limit]
            )
            return [ListedMemory(row["id"], row["user"], _memory(row)) for row in rows]

    @operation()
    def forget(self, ids: list[str], user: str | None = None, kind: Kind | None = None) -> int:
        """Delete the memories that match every given condition, and return how many there were.

        Their bytes have been erased from the catalog file when this returns.
        """
        if not ids and user is None:
            raise CheckreinError("Specify what to forget: give ids from `checkrein memory list`, or --user.")
        where, values = _where_clause(user, kind, ids)
        with self.catalog.write() as db:
            gone = {row["id"] for row in db.execute(f"DELETE FROM memories WHERE {where} RETURNING id", values)}
            if unknown := [id for id in ids if id not in gone]:
                raise NotFoundError(
                    f"No memory matches {', '.join(unknown)}, so nothing was forgotten. Use full ids from `checkrein "
                    "memory list`."
                )
        if gone:
            self.catalog.erase_deleted()
        return len(gone)

    @operation()
    def count_pruned(self, pruning: PruneRequest, trace_ids: list[str]) -> int:
        """Return how many memories the request `pruning` would delete along with the traces `trace_ids`.

        This method deletes nothing. In a real prune, triggers in the catalog delete the memories.
        """
        owners = to_stable_json([pseudonym(user) for user in pruning.users])
        sql = """
            SELECT count(*) FROM memories WHERE trace_id IN (SELECT value FROM json_each(?))
            OR (? AND (? OR owner IN (SELECT value FROM json_each(?))) AND time_ns < coalesce(?, 9e18))
        """
        values = (to_stable_json(trace_ids), not pruning.trace_ids, not pruning.users, owners, pruning.before_ns)
        with self.catalog.read() as db:
            return int(db.execute(sql, values).fetchone()[0])


def _where_clause(user: str | None, kind: Kind | None, ids: list[str]) -> tuple[str, list[str]]:
    given = {
        "owner = ?": None if user is None else pseudonym(user),
        "kind = ?": kind,
        "id IN (SELECT value FROM json_each(?))": to_stable_json(ids) if ids else None,
    }
    conditions = {sql: value for sql, value in given.items() if value is not None}
    return " AND ".join(conditions) or "true", list(conditions.values())


def _row(owner: str, user: str, privacy: PrivacyFilter, indexed: IndexedMemory) -> tuple[object, ...]:
    text, *entities = (privacy.text(each)[:LONGEST_TEXT] for each in (indexed.memory.text, *indexed.memory.entities))
    memory = dataclasses.replace(indexed.memory, text=text, time_ns=min(indexed.memory.time_ns, time.time_ns()))
    vector = _pack_vector(indexed) if text == indexed.memory.text else b""  # the vector could reveal the redacted text
    columns = (
        memory.kind,
        text,
        memory.importance,
        to_stable_json(entities),
        memory.agent,
        memory.trace_id,
        memory.time_ns,
    )
    return memory.id_for(owner), owner, user, *columns, indexed.embedder, vector


def _memory(row: sqlite3.Row) -> Memory:
    fields = {field.name: row[field.name] for field in dataclasses.fields(Memory)}
    return Memory(**fields | {"entities": json.loads(row["entities"])})


def _pack_vector(indexed: IndexedMemory) -> bytes:
    return array.array("f", indexed.vector).tobytes()
