"""Which rows are live. Rows never change, and one row in `rounds` makes a whole round of settling count.

A round names the batches that it settled and the earlier rows that it replaced. Both stay until a sweep, so a reader
sees one moment throughout. The rows of a round that was killed are named by no round, and so are never read.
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
from .client import literal, packed_set, quoted, split_argument
from .tables import Tables

T = TypeVar("T")

_ABANDONED_SECONDS = 3600  # after which a batch that is still not whole will never be


@dataclass(frozen=True)
class Batch:
    id: str
    spans: int
    bytes: int


@dataclass(frozen=True)
class LogState:
    round: int
    swept: int  # what the rounds up to this one replaced is gone
    sweeping: int  # and up to this one, it may be
    batches: tuple[Batch, ...] = ()  # that are whole and not settled, oldest first

    @property
    def backlog(self) -> Backlog:
        spans, size = sum(batch.spans for batch in self.batches), sum(batch.bytes for batch in self.batches)
        return Backlog(spans=spans, bytes=size, staged_bytes=0, pieces=len(self.batches))


@dataclass
class Change:
    rows: pa.Table = field(default_factory=SCHEMA.empty_table)
    batches: Sequence[Batch] = ()
    replaced: pa.Table | None = None  # with the columns trace_id and round


def listed(schema: pa.Schema) -> str:
    return ", ".join(map(quoted, schema.names))


def among(trace_ids: Iterable[str]) -> str:
    return f"trace_id IN {literal(list(trace_ids))}"


class RoundLog:
    def __init__(self, tables: Tables) -> None:
        self.tables, self.server = tables, tables.server

    def append(self, rows: pa.Table) -> None:
        """A batch may reach the shards piecemeal, so each row says how large the whole is."""
        count, batch = rows.num_rows, f"{time.time_ns()}-{uuid.uuid4().hex[:12]}"
        for name, value in (("batch", batch), ("batch_spans", count), ("batch_bytes", rows.nbytes)):
            rows = rows.append_column(name, pa.repeat(value, count))
        self.server.insert(self.tables["arrivals"], rows.append_column("place", pa.arange(0, count)))

    def now(self) -> LogState:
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
        """Readers take no lock: one whose rows may have been swept meanwhile starts again."""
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
        """A FROM and a WHERE, to which conditions can be added."""
        return f"""
            FROM {self.tables["settled"]}
            WHERE round IN ({self._counting(0, state.round)})
                AND (trace_id, round) NOT IN ({self._named("replaced", state.swept, state.round)})
        """

    def arrived(self, batches: Sequence[Batch]) -> str:
        return f"FROM {self.tables['arrivals']} WHERE batch IN {literal([batch.id for batch in batches])}"

    def stored(self, state: LogState, schema: pa.Schema, where: str, finalized_where: str = "true") -> str:
        """A query for settled and fresh rows. The first copy of a span has the least `turn`."""
        return f"""
            SELECT {listed(schema)}, ('', toInt64(0)) AS turn {self.finalized(state)} AND {where} AND {finalized_where}
            UNION ALL SELECT {listed(schema)}, (batch, place) AS turn {self.arrived(state.batches)} AND {where}
        """

    def read_arrived(self, batches: Sequence[Batch], schema: pa.Schema = SCHEMA) -> pa.Table:
        return self.server.read(f"SELECT {listed(schema)} {self.arrived(batches)} ORDER BY batch, place").cast(schema)

    def read_finalized(self, state: LogState, trace_ids: Sequence[str]) -> pa.Table:
        """With the column `round`."""
        schema = SCHEMA.append(pa.field("round", pa.int64()))
        queries = (
            f"SELECT {listed(schema)} {self.finalized(state)} AND {among(part)}" for part in split_argument(trace_ids)
        )
        return concatenate((self.server.read(query).cast(schema) for query in queries), schema)

    def price_keys(self) -> list[str]:
        query = f"SELECT DISTINCT arrayJoin(price_keys) AS key FROM {self.tables['rounds']}"
        return list(self.server.read(query)["key"].to_pylist())

    def commit(self, state: LogState, change: Change) -> None:
        """The caller holds the upkeep lock."""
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
        """Delete what was replaced before the grace period, and what kills left. The caller holds the upkeep lock."""
        state, cutoff = self.now(), time.time_ns() - int(grace_seconds * 1e9)
        up_to = min(cutoff, state.round) if grace_seconds else state.round
        if (
            grace_seconds and up_to - state.swept <= grace_seconds * 1e9
        ):  # a delete touches many parts, so it is done seldom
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
            WHERE round > {state.swept} AND round NOT IN ({self._counting(state.swept, state.round)})
        """)["round"].to_pylist()
        self.commit(replace(state, sweeping=max(up_to, state.sweeping)), Change())
        for part in split_argument(batches.to_pylist() + broken.to_pylist()):
            self.tables.hide("arrivals", f"batch IN {literal(part)}")
        for pairs in split_argument(replaced.to_pylist()):
            trace_ids, rounds = zip(*(pair.values() for pair in pairs), strict=True)
            keys = [f"{trace_id}:{number}" for trace_id, number in zip(trace_ids, rounds, strict=True)]
            by_index = f"trace_id IN {packed_set(trace_ids)}"
            self.tables.hide("settled", f"{by_index} AND concat(trace_id, ':', round) IN {packed_set(keys)}")
        for part in split_argument(killed):
            self.tables.hide("settled", f"round IN {literal(part)}")
        self.commit(replace(self._last_round(), swept=up_to), Change())

    def _last_round(self) -> LogState:
        query = f"SELECT round, swept, sweeping FROM {self.tables['rounds']} ORDER BY round DESC LIMIT 1"
        return next((LogState(**row) for row in self.server.read(query).to_pylist()), LogState(0, 0, 0))

    def _is_intact(self, state: LogState) -> bool:
        return self._last_round().sweeping <= state.round

    def _counting(self, after: int, up_to: int) -> str:
        """A killed round's row may yet land, after the next has done its work again. The later one counts."""
        rounds = self.tables["rounds"]
        return f"SELECT max(round) FROM {rounds} WHERE round > {after} AND round <= {up_to} GROUP BY after"

    def _named(self, column: str, after: int, up_to: int) -> str:
        return (
            f"SELECT arrayJoin({column}) FROM {self.tables['rounds']} WHERE round IN ({self._counting(after, up_to)})"
        )
