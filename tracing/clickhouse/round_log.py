"""The log that says which rows in ClickHouse are live (committed and not replaced), as the manifest does for files.

Rows never change. A round is one step of compaction or erasure. It inserts finalized rows, and then commits by adding
one row to the table `rounds`. That row lists the appended batches that the round compacted, and the earlier finalized
rows that it replaced. Replaced data is deleted only by a later `sweep`, so a reader sees one consistent state. If a
round is killed before it commits, the rows that it inserted are never read.
"""

import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import pyarrow as pa

from ..storage.columns import SCHEMA
from ..storage.manifest import Backlog
from ..storage.segments import concatenate, price_keys
from .client import batched, literal, packed_set, quoted
from .tables import Tables

T = TypeVar("T")

_ABANDONED_SECONDS = 3600  # a batch that is still incomplete after this long is deleted


@dataclass(frozen=True)
class Batch:
    """The id and the size of the rows that one call of `RoundLog.append` inserted."""

    id: str
    spans: int
    bytes: int


@dataclass(frozen=True)
class LogState:
    """The state of the compaction log at one point in time. A round is one committed step of compaction or erasure.

    Attributes:
        round: The number of the latest round.
        swept: A round's number. The rows that this round or an earlier one replaced have been deleted.
        sweeping: A round's number. Deletion has begun for the rows that this round or an earlier one replaced.
        batches: The batches whose rows have all arrived, and that are not compacted yet, oldest first.
    """

    round: int
    swept: int
    sweeping: int
    batches: tuple[Batch, ...] = ()

    @property
    def backlog(self) -> Backlog:
        spans, size = sum(batch.spans for batch in self.batches), sum(batch.bytes for batch in self.batches)
        return Backlog(spans=spans, bytes=size, staged_bytes=0, pieces=len(self.batches))


@dataclass
class Change:
    """What one compaction round commits: new finalized rows, and the batches and older rows that those rows replace."""

    rows: pa.Table = field(default_factory=SCHEMA.empty_table)
    batches: Sequence[Batch] = ()
    replaced: pa.Table | None = None  # with the columns trace_id and round


def listed(schema: pa.Schema) -> str:
    """Return a schema's columns as a select list."""
    return ", ".join(map(quoted, schema.names))


def among(trace_ids: Iterable[str]) -> str:
    """Return a condition that matches the rows of these traces."""
    return f"trace_id IN {literal(list(trace_ids))}"


class RoundLog:
    """The ClickHouse store's log of compaction steps, which are called rounds.

    It appends spans, commits rounds, and builds queries for the rows that are committed and not replaced.
    """

    def __init__(self, tables: Tables) -> None:
        self.tables, self.server = tables, tables.server

    def append(self, rows: pa.Table) -> None:
        """Insert `rows` as one uncompacted batch.

        The rows may reach the shards at different times. Each row therefore carries the batch's row count, which lets a
        reader tell when the batch is complete.
        """
        count, batch = rows.num_rows, f"{time.time_ns()}-{uuid.uuid4().hex[:12]}"
        for name, value in (("batch", batch), ("batch_spans", count), ("batch_bytes", rows.nbytes)):
            rows = rows.append_column(name, pa.repeat(value, count))
        self.server.insert(self.tables["arrivals"], rows.append_column("place", pa.arange(0, count)))

    def now(self) -> LogState:
        """Return the log's current state, including the batches of spans that await compaction."""
        while True:
            last = self._last_round()
            found = self.server.read(f"""
                SELECT batch AS id, any(batch_spans) AS spans, any(batch_bytes) AS bytes FROM {self.tables["arrivals"]}
                WHERE batch NOT IN ({self._named("batches", last.swept, last.round)})
                GROUP BY batch HAVING uniqExact(place) = spans ORDER BY batch
            """)
            if self._is_intact(last):
                return replace(last, batches=tuple(Batch(**row) for row in found.to_pylist()))

    def read(self, read: Callable[[LogState], T]) -> T:
        """Call `read` with the current `LogState`, and return its result.

        Readers take no lock. If a concurrent `sweep` may have deleted rows that the state refers to, `read` is called
        again with a newer state.
        """
        while True:
            state = self.now()
            try:
                answer = read(state)
            except Exception:
                if self._is_intact(state):
                    raise
            else:
                if self._is_intact(state):
                    return answer

    def finalized(self, state: LogState) -> str:
        """Return FROM and WHERE clauses for the finalized rows that are committed and not replaced, as of `state`.

        The caller can add conditions with AND.
        """
        return f"""
            FROM {self.tables["settled"]}
            WHERE round IN ({self._valid_rounds(0, state.round)})
                AND (trace_id, round) NOT IN ({self._named("replaced", state.swept, state.round)})
        """

    def arrived(self, batches: Sequence[Batch]) -> str:
        """Return FROM and WHERE clauses that select the uncompacted spans in `batches`."""
        return f"FROM {self.tables['arrivals']} WHERE batch IN {literal([batch.id for batch in batches])}"

    def stored(self, state: LogState, schema: pa.Schema, where: str, finalized_where: str = "true") -> str:
        """Return a query for the rows that match `where`, both finalized and uncompacted, leaving out replaced ones.

        A span may be stored more than once. The extra column `turn` orders its copies, and the earliest has the lowest
        value. `finalized_where` applies only to the finalized rows.
        """
        return f"""
            SELECT {listed(schema)}, ('', toInt64(0)) AS turn {self.finalized(state)} AND {where} AND {finalized_where}
            UNION ALL SELECT {listed(schema)}, (batch, place) AS turn {self.arrived(state.batches)} AND {where}
        """

    def read_arrived(self, batches: Sequence[Batch], schema: pa.Schema = SCHEMA) -> pa.Table:
        return self.server.read(f"SELECT {listed(schema)} {self.arrived(batches)} ORDER BY batch, place").cast(schema)

    def read_finalized(self, state: LogState, trace_ids: Sequence[str]) -> pa.Table:
        """Return the finalized rows of these traces that are committed and not replaced.

        The extra column `round` is the number of the compaction step that wrote each row.
        """
        schema = SCHEMA.append(pa.field("round", pa.int64()))
        queries = (f"SELECT {listed(schema)} {self.finalized(state)} AND {among(part)}" for part in batched(trace_ids))
        return concatenate((self.server.read(query).cast(schema) for query in queries), schema)

    def price_keys(self) -> list[str]:
        query = f"SELECT DISTINCT arrayJoin(price_keys) AS key FROM {self.tables['rounds']}"
        return list(self.server.read(query)["key"].to_pylist())

    def commit(self, state: LogState, change: Change) -> None:
        """Commit `change` as the next compaction round after `state`. The caller must hold the maintenance lock."""
        number, rows = max(time.time_ns(), state.round + 1), change.rows
        if rows.num_rows:
            self.server.insert(self.tables["settled"], rows.append_column("round", pa.repeat(number, rows.num_rows)))
        replaced = change.replaced.group_by(["trace_id", "round"]).aggregate([]).to_pylist() if change.replaced else []
        values = (
            *(number, state.round, state.swept, state.sweeping, [batch.id for batch in change.batches]),
            *([(row["trace_id"], row["round"]) for row in replaced], list(price_keys(rows))),
        )
        self.server.run(f"INSERT INTO {self.tables['rounds']} VALUES {literal(values)}")

    def sweep(self, grace_seconds: float) -> None:
        """Delete the rows that are no longer needed. The caller must hold the maintenance lock.

        A row is deleted if compaction or erasure replaced it more than `grace_seconds` ago. The rows that a killed
        process inserted but never committed are deleted too.
        """
        state, cutoff = self.now(), time.time_ns() - int(grace_seconds * 1e9)
        up_to = min(cutoff, state.round) if grace_seconds else state.round
        if (
            grace_seconds and up_to - state.swept <= grace_seconds * 1e9
        ):  # a delete touches many data parts, so it runs at most once per grace period
            return
        batches, replaced = (
            self.server.read(self._named(column, state.swept, up_to)).column(0) for column in ("batches", "replaced")
        )
        broken = self.server.read(f"""
            SELECT batch FROM {self.tables["arrivals"]} WHERE batch < '{time.time_ns() - _ABANDONED_SECONDS * 10**9}'
            GROUP BY batch HAVING uniqExact(place) < any(batch_spans)
        """)["batch"]
        killed = self.server.read(f"""
            SELECT DISTINCT round FROM {self.tables["settled"]}
            WHERE round > {state.swept} AND round NOT IN ({self._valid_rounds(state.swept, state.round)})
        """)["round"].to_pylist()
        self.commit(replace(state, sweeping=max(up_to, state.sweeping)), Change())
        for part in batched(batches.to_pylist() + broken.to_pylist()):
            self.tables.hide("arrivals", f"batch IN {literal(part)}")
        for pairs in batched(replaced.to_pylist()):
            trace_ids, rounds = zip(*(pair.values() for pair in pairs), strict=True)
            keys = [f"{trace_id}:{number}" for trace_id, number in zip(trace_ids, rounds, strict=True)]
            by_index = f"trace_id IN {packed_set(trace_ids)}"
            self.tables.hide("settled", f"{by_index} AND concat(trace_id, ':', round) IN {packed_set(keys)}")
        for part in batched(killed):
            self.tables.hide("settled", f"round IN {literal(part)}")
        self.commit(replace(self._last_round(), swept=up_to), Change())

    def _last_round(self) -> LogState:
        query = f"SELECT round, swept, sweeping FROM {self.tables['rounds']} ORDER BY round DESC LIMIT 1"
        return next((LogState(**row) for row in self.server.read(query).to_pylist()), LogState(0, 0, 0))

    def _is_intact(self, state: LogState) -> bool:
        """Return whether all the rows that `state` refers to are sure to exist still.

        A later compaction may have replaced some of them, and `sweep` deletes replaced rows.
        """
        return self._last_round().sweeping <= state.round

    def _valid_rounds(self, after: int, up_to: int) -> str:
        """Return a query for the numbers of the valid compaction rounds above `after`, up to and including `up_to`.

        A killed process's commit may reach the server after another process has redone the same work. Two rounds then
        have the same predecessor, and only the one with the higher number is valid.
        """
        rounds = self.tables["rounds"]
        return f"SELECT max(round) FROM {rounds} WHERE round > {after} AND round <= {up_to} GROUP BY after"

    def _named(self, column: str, after: int, up_to: int) -> str:
        """Return a query that lists what a range of compaction rounds compacted or replaced.

        The range is the valid rounds above `after`, up to and including `up_to`. If `column` is "batches", the query
        gives the ids of the batches that they compacted. If it is "replaced", it gives the keys of the rows that they
        replaced.
        """
        valid = self._valid_rounds(after, up_to)
        return f"SELECT arrayJoin({column}) FROM {self.tables['rounds']} WHERE round IN ({valid})"
