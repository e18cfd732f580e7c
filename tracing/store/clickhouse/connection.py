"""What the store's queries take for a DuckDB connection, though the spans are in ClickHouse.

A real DuckDB holds the same views over no rows. It checks each query and gives its columns' names and types.
A query that reads spans then runs in ClickHouse, and one that reads only small tables runs where it is.
"""

import re
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
from sqlglot import exp

from ....core.errors import CheckreinError, UnavailableError
from .. import engine
from ..views import MAX_SQL_SECONDS
from .server import ClickHouseClient, QueryRefusedError
from .tables import column_types
from .translation import parse, tables_of, translate


class ClickHouseConnection:
    def __init__(self, server: ClickHouseClient, local: engine.Connection) -> None:
        self._server, self._local, self._session = server, local, uuid.uuid4().hex
        self._remote: dict[str, str] = {}  # what stands for a table in ClickHouse
        self._views: dict[str, exp.Expr] = {}
        self._sent: dict[str, str] = {}  # the copies of local tables
        self._temporary: list[str] = []
        self.extract_statements, self.interrupt = local.extract_statements, local.interrupt

    def close(self) -> None:
        with suppress(UnavailableError):  # they also end with the session
            for name in self._temporary:
                self._server.run(f"DROP TEMPORARY TABLE IF EXISTS {name}", session_id=self._session)

    def define(self, name: str, schema: pa.Schema, query: str) -> None:
        """A view, by a query in ClickHouse's own SQL."""
        self._local.register(name, schema.empty_table())
        self._remote[name] = f"({query})"

    def register(self, name: str, table: pa.Table) -> None:
        self._local.register(name, table)
        self._sent.pop(name, None)

    def send(self, table: pa.Table) -> str:
        """The name of a copy in ClickHouse, which lasts as long as this connection."""
        name = self._create(f"({column_types(table.schema)})")
        if table.num_rows:
            self._server.insert(name, table, session_id=self._session)
        return name

    def execute(self, query: str, parameters: Sequence[Any] | None = None) -> Any:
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
        if "trace_id" in schema.names:  # it grows with the store, so it stays there
            self._remote[name] = self._create(f"AS {text}")
        else:
            self._local.execute(f"DROP TABLE {name}")
            self.register(name, self._read(text, schema))
        return None

    def sql(self, query: str) -> Any:
        """For any text, a user's too: ClickHouse is told to refuse all but reading."""
        relation = self._local.sql(query)
        (statement,) = parse(query)
        words = set(re.findall(r"\w+", query.lower()))  # in no form may it read the empty stand-ins
        if isinstance(statement, exp.Describe) or not any(map(self._holds_spans, words)):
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
    table: pa.Table

    @property
    def description(self) -> list[tuple[str]]:
        return [(name,) for name in self.table.column_names]

    def fetchall(self) -> list[tuple[Any, ...]]:
        """DuckDB gives a sum of whole numbers as an int in rows, and as a decimal in Arrow."""
        columns = (c.cast(pa.int64()) if c.type == pa.decimal128(38, 0) else c for c in self.table.columns)
        return list(zip(*(column.to_pylist() for column in columns), strict=True))


@dataclass(frozen=True)
class _Relation:
    connection: ClickHouseConnection
    query: str
    schema: pa.Schema
    ending: str = ""

    def limit(self, rows: int) -> "_Relation":
        return replace(self, ending=f"LIMIT {rows}")

    def to_arrow_table(self) -> pa.Table:
        return self.connection.read_only(f"SELECT * FROM ({self.query}) {self.ending}", self.schema)
