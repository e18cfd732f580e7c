"""Running the store's queries on ClickHouse.

The queries are written for DuckDB, and `ClickHouseConnection` takes the place of their connection. Uncompacted spans
are finalized in this process, as with files, and sent to a temporary table for the duration of a query.
"""

import re
import uuid
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from ...core.errors import CheckreinError, UnavailableError
from ..cost.prices import PriceList
from ..rows import Row
from ..span import LOG
from ..storage import engine, pricing
from ..storage.columns import BULK, FACTS, SCHEMA
from ..storage.engine import MAX_SQL_SECONDS
from ..storage.finalize import finalize_table, is_outdated, remap_table
from ..storage.manifest import Manifest
from ..storage.reader import SpanReader, only_one
from ..storage.score_table import ScoreTable
from ..storage.segments import concatenate, price_keys
from ..storage.snapshot import Snapshot
from .client import ClickHouseClient, QueryRefusedError, batched, literal
from .round_log import LogState, RoundLog, among, listed
from .tables import column_types
from .translation import parse, tables_of, translate

T = TypeVar("T")


class ClickHouseConnection:
    """A replacement for a DuckDB connection, over spans in ClickHouse.

    A local DuckDB has the same views with no rows. It validates each query, and gives the result's column names and
    types. A query that reads spans is then translated and run in ClickHouse. One that reads only small tables runs
    locally.
    """

    def __init__(self, server: ClickHouseClient, local: engine.Connection) -> None:
        self._server, self._local, self._session = server, local, uuid.uuid4().hex
        self._remote: dict[str, str] = {}  # the ClickHouse table or subquery for each name
        self._views: dict[str, exp.Expr] = {}
        self._sent: dict[str, str] = {}  # the name of each local table's copy in ClickHouse
        self._temporary: list[str] = []
        self.extract_statements, self.interrupt = local.extract_statements, local.interrupt

    def close(self) -> None:
        with suppress(UnavailableError):  # the tables are dropped with the session in any case
            for name in self._temporary:
                self._server.run(f"DROP TEMPORARY TABLE IF EXISTS {name}", session_id=self._session)

    def define(self, name: str, schema: pa.Schema, query: str) -> None:
        """Define the view `name`, which has the columns of `schema`. `query` gives its rows, in ClickHouse's SQL."""
        self._local.register(name, schema.empty_table())
        self._remote[name] = f"({query})"

    def register(self, name: str, table: pa.Table) -> None:
        self._local.register(name, table)
        self._sent.pop(name, None)

    def send(self, table: pa.Table) -> str:
        """Copy a table to ClickHouse for the lifetime of this connection, and return the copy's name."""
        name = self._create(f"({column_types(table.schema)})")
        if table.num_rows:
            self._server.insert(name, table, session_id=self._session)
        return name

    def execute(self, query: str, parameters: Sequence[Any] | None = None) -> Any:
        """Run a statement of checkrein's own. It runs in ClickHouse if it reads spans, and otherwise in DuckDB."""
        statement, *more = parse(query, parameters or ())
        if isinstance(statement, exp.Create) and statement.kind == "VIEW":
            self._views |= {view.this.name: view.expression for view in (statement, *more)}
            return self._local.execute(query)
        select = statement.expression if isinstance(statement, exp.Create | exp.Insert) else statement
        if not self._reads_spans(select):
            return self._local.execute(query, parameters)
        if isinstance(statement, exp.Query):
            schema = self._local.sql(query, params=parameters).to_arrow_table().schema
            return _Rows(self._read(self._translate(select), schema))
        name, text = statement.this.name, self._translate(select)
        self._local.execute(query, parameters)
        if isinstance(statement, exp.Insert):
            added = self._create(f"AS {text}")
            self._server.run(f"INSERT INTO {self._remote[name]} SELECT * FROM {added}", session_id=self._session)
            return _Rows(self._read(f"SELECT count() FROM {added}", pa.schema({"count": pa.int64()})))
        schema = self._local.table(name).to_arrow_table().schema
        if "trace_id" in schema.names:  # such a table grows with the store, so it stays in ClickHouse
            self._remote[name] = self._create(f"AS {text}")
        else:
            self._local.execute(f"DROP TABLE {name}")
            self.register(name, self._read(text, schema))
        return None

    def sql(self, query: str) -> Any:
        """Prepare a query, which may have been written by a user.

        If the query reads spans, it will run in ClickHouse, in read-only mode. Otherwise it runs in the local DuckDB.
        """
        (statement,) = parse(query)
        words = set(re.findall(r"\w+", query.lower()))  # a query must never read the empty local views
        reads_spans = any(map(self._holds_spans, words))
        if reads_spans and statement.find(exp.Pivot):  # its columns would come from those empty views
            raise CheckreinError("A store in ClickHouse cannot PIVOT spans. Use GROUP BY with FILTER.")
        relation = self._local.sql(query)
        if isinstance(statement, exp.Describe) or not reads_spans:
            return relation
        if not isinstance(statement, exp.Query):
            raise CheckreinError("A store in ClickHouse runs only SELECT and DESCRIBE over spans.")
        return _Relation(self, self._translate(statement), relation.limit(0).to_arrow_table().schema)

    def read_only(self, query: str, schema: pa.Schema) -> pa.Table:
        try:
            return self._read(f"{query} SETTINGS max_execution_time = {MAX_SQL_SECONDS}, readonly = 1", schema)
        except QueryRefusedError as error:
            raise CheckreinError(str(error)) from error

    def _reads_spans(self, query: exp.Expr) -> bool:
        return isinstance(query, exp.Query) and any(map(self._holds_spans, tables_of(query)))

    def _holds_spans(self, name: str) -> bool:
        return name in self._remote or (name in self._views and self._reads_spans(self._views[name]))

    def _translate(self, query: exp.Expr) -> str:
        sources = {name: self._source(name) for name in tables_of(query)}
        return translate(query, {name: self._local.table(name).columns for name in sources}, sources)

    def _source(self, name: str) -> str:
        if name in self._remote:
            return self._remote[name]
        if name in self._views:
            return f"({self._translate(self._views[name])})"
        if not name.isidentifier():
            raise CheckreinError(f"A store in ClickHouse cannot read {name} together with spans.")
        if name not in self._sent:
            self._sent[name] = self.send(self._local.table(name).to_arrow_table())
        return self._sent[name]

    def _create(self, definition: str) -> str:
        self._temporary.append(name := f"temporary_{len(self._temporary)}")
        self._server.run(f"CREATE TEMPORARY TABLE {name} {definition}", session_id=self._session)
        return name

    def _read(self, query: str, schema: pa.Schema) -> pa.Table:
        found = self._server.read(query, session_id=self._session)
        columns = zip(found.columns, schema.types, strict=True)
        return pa.Table.from_arrays([column.cast(kind) for column, kind in columns], schema=schema)


@dataclass(frozen=True)
class _Rows:
    """A result with the interface of a DuckDB cursor."""

    table: pa.Table

    @property
    def description(self) -> list[tuple[str]]:
        return [(name,) for name in self.table.column_names]

    def fetchall(self) -> list[tuple[Any, ...]]:
        """Return the rows. As in DuckDB, a sum of integers is an int here, although it is a decimal in Arrow."""
        columns = (c.cast(pa.int64()) if c.type == pa.decimal128(38, 0) else c for c in self.table.columns)
        return list(zip(*(column.to_pylist() for column in columns), strict=True))


@dataclass(frozen=True)
class _Relation:
    """A prepared query with the interface of a DuckDB relation."""

    connection: ClickHouseConnection
    query: str
    schema: pa.Schema
    ending: str = ""

    def limit(self, rows: int) -> "_Relation":
        return replace(self, ending=f"LIMIT {rows}")

    def to_arrow_table(self) -> pa.Table:
        return self.connection.read_only(f"SELECT * FROM ({self.query}) {self.ending}", self.schema)


@dataclass(frozen=True)
class _UncompactedRows:
    """The rows of every trace that has uncompacted spans, deduplicated and finalized in this process's memory."""

    state: LogState
    facts: pa.Table
    reopened: list[str]  # the ids of the traces that also have finalized rows
    price_keys: set[str]

    @classmethod
    def at(cls, state: LogState, round_log: RoundLog) -> "_UncompactedRows":
        new = round_log.read_arrived(state.batches, FACTS)
        if is_outdated(new):
            new = remap_table(round_log.read_arrived(state.batches))
        earlier = remap_table(round_log.read_finalized(state, pc.unique(new["trace_id"]).to_pylist()))
        facts = finalize_table(concatenate([earlier, new], FACTS))
        return cls(
            state, facts, pc.unique(earlier["trace_id"]).to_pylist(), {*round_log.price_keys(), *price_keys(facts)}
        )


class _ClickHouseSnapshot(Snapshot):
    """A snapshot whose views read from ClickHouse."""

    _lazy, _finalized = "", ()

    def __init__(
        self,
        db: ClickHouseConnection,
        round_log: RoundLog,
        uncompacted: _UncompactedRows,
        prices: PriceList,
        scores: ScoreTable,
    ) -> None:
        self.db, self.prices, self.scores = cast(engine.Connection, db), prices, scores
        self.manifest, self.price_keys = Manifest((), (), ()), uncompacted.price_keys
        self._remote, self._round_log, self._uncompacted = db, round_log, uncompacted
        self._uncompacted_table = db.send(uncompacted.facts) if uncompacted.facts.num_rows else None
        self._define("true")
        db.register("rates", pricing.rate_table(self.price_keys, prices.rates))
        db.execute(f"CREATE TEMP VIEW priced AS {pricing.priced('facts')}")

    def may_lack_is_task(self) -> bool:
        return True

    def narrow(self, trace_ids: list[str], since_ns: int = 0) -> None:
        page = pa.table({"trace_id": pa.array(trace_ids, pa.string())})
        self.db.register("page", page)
        self._define(f"trace_id IN (SELECT trace_id FROM {self._remote.send(page)})")

    def _define(self, where: str) -> None:
        round_log, state, reopened = self._round_log, self._uncompacted.state, among(self._uncompacted.reopened)
        finalized = f"{round_log.finalized(state)} AND kind != '{LOG}' AND NOT {reopened} AND {where}"
        facts, whole = (f"SELECT {listed(schema)} {finalized}" for schema in (FACTS, SCHEMA))
        if self._uncompacted_table:
            uncompacted = f"SELECT {listed(FACTS)} FROM {self._uncompacted_table} WHERE kind != '{LOG}' AND {where}"
            copies = round_log.stored(state, SCHEMA, where, finalized_where=reopened)
            bulk = (
                f"SELECT trace_id, span_id, {listed(BULK)} FROM ({copies}) ORDER BY turn LIMIT 1 BY trace_id, span_id"
            )
            facts += f" UNION ALL {uncompacted}"
            whole += (
                f" UNION ALL SELECT {listed(SCHEMA)} FROM ({bulk}) b JOIN ({uncompacted}) f USING (trace_id, span_id)"
            )
        self._remote.define("stored", SCHEMA, round_log.stored(state, SCHEMA, where))
        self._remote.define("facts", FACTS, facts)
        self._remote.define("whole", SCHEMA, whole)


class ClickHouseReader(SpanReader):
    """Runs queries and trace look-ups on spans in ClickHouse."""

    def __init__(self, round_log: RoundLog, scores: ScoreTable) -> None:
        self._round_log, self._scores = round_log, scores
        self._last: _UncompactedRows | None = None

    def with_snapshot(self, prices: PriceList, function: Callable[[Snapshot], T], *, alone: bool = False) -> T:
        def on_snapshot(state: LogState) -> T:
            if (uncompacted := self._last) is None or uncompacted.state != state:
                uncompacted = self._last = _UncompactedRows.at(state, self._round_log)
            connect = engine.connect_alone if alone else engine.connect
            with connect() as local, closing(ClickHouseConnection(self._round_log.server, local)) as db:
                return function(_ClickHouseSnapshot(db, self._round_log, uncompacted, prices, self._scores))

        return self._round_log.read(on_snapshot)

    def free_memory(self) -> None:
        engine.release()
        self._last = None

    def stored_ids(self, trace_ids: set[str]) -> set[tuple[str, str]]:
        schema = pa.schema(FACTS.field(name) for name in ("trace_id", "span_id"))
        rows = (row for part in batched(list(trace_ids)) for row in self._stored(schema, among(part)))
        return {(row["trace_id"], row["span_id"]) for row in rows}

    def _rows_by_prefix(self, prefix: str) -> list[Row]:
        round_log, matching = self._round_log, f"startsWith(trace_id, {literal(prefix)})"
        query = "SELECT DISTINCT trace_id FROM ({}) LIMIT 2"
        found = round_log.read(
            lambda state: round_log.server.read(query.format(round_log.stored(state, FACTS, matching)))
        )
        return self._stored(SCHEMA, among([only_one(prefix, set(found["trace_id"].to_pylist()))]))

    def _stored(self, schema: pa.Schema, where: str) -> list[Row]:
        round_log, query = self._round_log, f"SELECT {listed(schema)} FROM ({{}}) ORDER BY turn"
        found = round_log.read(
            lambda state: round_log.server.read(query.format(round_log.stored(state, schema, where)))
        )
        return list(found.cast(schema).to_pylist())
