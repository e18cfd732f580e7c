"""Reading from ClickHouse. Fresh spans are settled here, as on files, and sent back for the length of a question."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import TypeVar, cast

import pyarrow as pa
import pyarrow.compute as pc

from ...prices import PriceList
from ...rows import Row
from ...span import LOG
from .. import engine, pricing
from ..columns import BULK, FACTS, SCHEMA
from ..inventory import Manifest
from ..reader import SpanReader, only_one
from ..score_table import ScoreTable
from ..segments import concatenate, price_keys
from ..settled import finalize_table, is_outdated, remap_table
from ..snapshot import Snapshot
from .connection import ClickHouseConnection
from .ledger import LogState, RoundLog, among, listed
from .server import in_parts, literal

T = TypeVar("T")


@dataclass(frozen=True)
class _UncompactedRows:
    moment: LogState
    facts: pa.Table
    reopened: list[str]  # the traces among them that have settled rows too
    price_keys: set[str]

    @classmethod
    def at(cls, moment: LogState, ledger: RoundLog) -> "_UncompactedRows":
        new = ledger.read_arrived(moment.batches, FACTS)
        if is_outdated(new):
            new = remap_table(ledger.read_arrived(moment.batches))
        earlier = remap_table(ledger.read_settled(moment, pc.unique(new["trace_id"]).to_pylist()))
        facts = finalize_table(concatenate([earlier, new], FACTS))
        return cls(
            moment, facts, pc.unique(earlier["trace_id"]).to_pylist(), {*ledger.price_keys(), *price_keys(facts)}
        )


class _ClickHouseSnapshot(Snapshot):
    _lazy, _settled = "", ()

    def __init__(
        self, db: ClickHouseConnection, ledger: RoundLog, fresh: _UncompactedRows, prices: PriceList, scores: ScoreTable
    ) -> None:
        self.db, self.prices, self.scores = cast(engine.Connection, db), prices, scores
        self.inventory, self.price_keys = Manifest((), (), ()), fresh.price_keys
        self._remote, self._ledger, self._fresh = db, ledger, fresh
        self._fresh_rows = db.send(fresh.facts) if fresh.facts.num_rows else None
        self._define("true")
        db.register("rates", pricing.rate_table(self.price_keys, prices.rates))
        db.execute(f"CREATE TEMP VIEW priced AS {pricing.priced('facts')}")

    def narrow(self, trace_ids: list[str], since_ns: int = 0) -> None:
        page = pa.table({"trace_id": pa.array(trace_ids, pa.string())})
        self.db.register("page", page)
        self._define(f"trace_id IN (SELECT trace_id FROM {self._remote.send(page)})")

    def _define(self, where: str) -> None:
        ledger, moment, reopened = self._ledger, self._fresh.moment, among(self._fresh.reopened)
        settled = f"{ledger.settled(moment)} AND kind != '{LOG}' AND NOT {reopened} AND {where}"
        facts, whole = (f"SELECT {listed(schema)} {settled}" for schema in (FACTS, SCHEMA))
        if self._fresh_rows:
            fresh = f"SELECT {listed(FACTS)} FROM {self._fresh_rows} WHERE kind != '{LOG}' AND {where}"
            copies = ledger.stored(moment, SCHEMA, where, settled_where=reopened)
            bulk = (
                f"SELECT trace_id, span_id, {listed(BULK)} FROM ({copies}) ORDER BY turn LIMIT 1 BY trace_id, span_id"
            )
            facts += f" UNION ALL {fresh}"
            whole += f" UNION ALL SELECT {listed(SCHEMA)} FROM ({bulk}) b JOIN ({fresh}) f USING (trace_id, span_id)"
        self._remote.define("stored", SCHEMA, ledger.stored(moment, SCHEMA, where))
        self._remote.define("facts", FACTS, facts)
        self._remote.define("whole", SCHEMA, whole)


class ClickHouseReader(SpanReader):
    def __init__(self, ledger: RoundLog, scores: ScoreTable) -> None:
        self._ledger, self._scores = ledger, scores
        self._last: _UncompactedRows | None = None

    def ask(self, prices: PriceList, question: Callable[[Snapshot], T], *, alone: bool = False) -> T:
        def on_snapshot(moment: LogState) -> T:
            if (fresh := self._last) is None or fresh.moment != moment:
                fresh = self._last = _UncompactedRows.at(moment, self._ledger)
            connect = engine.connect_alone if alone else engine.connect
            with connect() as local, closing(ClickHouseConnection(self._ledger.server, local)) as db:
                return question(_ClickHouseSnapshot(db, self._ledger, fresh, prices, self._scores))

        return self._ledger.read(on_snapshot)

    def free_memory(self) -> None:
        engine.release()
        self._last = None

    def stored_ids(self, trace_ids: set[str]) -> set[tuple[str, str]]:
        schema = pa.schema(FACTS.field(name) for name in ("trace_id", "span_id"))
        rows = (row for part in in_parts(list(trace_ids)) for row in self._stored(schema, among(part)))
        return {(row["trace_id"], row["span_id"]) for row in rows}

    def _rows_by_prefix(self, prefix: str) -> list[Row]:
        ledger, matching = self._ledger, f"startsWith(trace_id, {literal(prefix)})"
        query = "SELECT DISTINCT trace_id FROM ({}) LIMIT 2"
        found = ledger.read(lambda moment: ledger.server.read(query.format(ledger.stored(moment, FACTS, matching))))
        return self._stored(SCHEMA, among([only_one(prefix, set(found["trace_id"].to_pylist()))]))

    def _stored(self, schema: pa.Schema, where: str) -> list[Row]:
        ledger, query = self._ledger, f"SELECT {listed(schema)} FROM ({{}}) ORDER BY turn"
        found = ledger.read(lambda moment: ledger.server.read(query.format(ledger.stored(moment, schema, where))))
        return list(found.cast(schema).to_pylist())
