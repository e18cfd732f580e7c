"""The ClickHouse tables, and their creation and upgrade.

`arrivals` holds uncompacted spans, `settled` finalized ones, and `rounds` the log of compactions. On a cluster, each
table is a Distributed table over replicated ones, whose names end in `_local`.
"""

from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from ..storage.columns import SCHEMA
from .client import ClickHouseClient, literal, quoted

_TYPES = {"string": "String", "large_string": "String", "double": "Float64", "bool": "Bool"}
_TYPES |= {"int32": "Int32", "int64": "Int64"}
_NEVER_NULL = ("trace_id", "span_id", "start_ns")
_FEW_VALUES = (
    *("kind", "call", "status", "provider", "model", "request_model"),
    *("price_key", "purpose", "env", "release", "sender"),
)
# An insert is on disk when it returns, and a retried insert is deduplicated.
_STORING = (
    "fsync_after_insert = 1, fsync_part_directory = 1, non_replicated_deduplication_window = 100, "
    "index_granularity = 2048, old_parts_lifetime = 60"
)


def column_types(schema: pa.Schema) -> str:
    """Return the column definitions of a temporary table with this schema."""
    return ", ".join(f"{quoted(field.name)} Nullable({_TYPES[str(field.type)]})" for field in schema)


def _span_column(field: pa.Field) -> str:
    kind = _TYPES[str(field.type)]
    kind = kind if field.name in _NEVER_NULL else f"Nullable({kind})"
    return f"{quoted(field.name)} {f'LowCardinality({kind})' if field.name in _FEW_VALUES else kind} CODEC(ZSTD(1))"


class _TableSpec(NamedTuple):
    columns: str
    layout: str
    shard_by: str
    engine: str = "MergeTree"
    version: str = ""


_SPAN = ", ".join(map(_span_column, SCHEMA))
TABLES = {
    "arrivals": _TableSpec(
        f"{_SPAN}, batch String, place Int64, batch_spans Int64, batch_bytes Int64",
        "ORDER BY (batch, trace_id)",
        "trace_id",
    ),
    "settled": _TableSpec(
        f"{_SPAN}, round Int64, INDEX by_round round TYPE minmax, INDEX by_trace_start trace_start_ns TYPE minmax",
        "PARTITION BY intDiv(start_ns, 86400000000000) ORDER BY trace_id",
        "trace_id",
    ),
    "rounds": _TableSpec(
        "round Int64, after Int64, swept Int64, sweeping Int64, "
        "batches Array(String), replaced Array(Tuple(String, Int64)), "
        "price_keys Array(String)",
        "ORDER BY round",
        "round",
    ),
    "media": _TableSpec(
        "digest String, text String CODEC(ZSTD(1)), written Int64", "ORDER BY digest", "digest", "ReplacingMergeTree"
    ),
    "media_uses": _TableSpec(
        "trace_id String, digest String, written Int64", "ORDER BY (trace_id, digest)", "trace_id", "ReplacingMergeTree"
    ),
    "owner": _TableSpec("catalog String, since_ns Int64", "ORDER BY since_ns", "catalog"),
    "scores": _TableSpec(
        "id String, name String, value Float64, trace_id Nullable(String), conversation Nullable(String), "
        "source String, comment Nullable(String), time_ns Int64, written Int64, "
        "low Nullable(Float64), high Nullable(Float64), "
        "INDEX by_trace trace_id TYPE bloom_filter, INDEX by_conversation conversation TYPE bloom_filter",
        "ORDER BY id",
        "id",
        "ReplacingMergeTree",
        "written",
    ),
}


def definitions(database: str, cluster: str | None) -> list[str]:
    """Return the statements that create the database and its tables."""
    everywhere = _on(cluster)
    statements = [f"CREATE DATABASE IF NOT EXISTS {quoted(database)}{everywhere}"]
    for name, table in TABLES.items():
        whole, local = (f"{quoted(database)}.{name}{ending}" for ending in ("", "_local"))
        create, layout = "CREATE TABLE IF NOT EXISTS", f"{table.layout} SETTINGS {_STORING}"
        if cluster:
            place = [f"'/clickhouse/tables/{{shard}}/{database}/{name}'", "'{replica}'", table.version]
            engine = f"Replicated{table.engine}({', '.join(filter(None, place))})"
            spread = f"Distributed({literal(cluster)}, {literal(database)}, {name}_local, cityHash64({table.shard_by}))"
            statements.append(f"{create} {local}{everywhere} ({table.columns}) ENGINE = {engine} {layout}")
            statements.append(f"{create} {whole}{everywhere} AS {local} ENGINE = {spread}")
        else:
            statements.append(f"{create} {whole} ({table.columns}) ENGINE = {table.engine}({table.version}) {layout}")
    return statements


def _additions(database: str, cluster: str | None, columns: set[tuple[str, str]]) -> Iterator[str]:
    """Yield the ALTER TABLE statements that add the columns which tables from an older checkrein lack.

    `columns` has a `(table name, column name)` pair for each column that exists.
    """
    for table in ("arrivals_local", "settled_local", "arrivals", "settled"):
        missing = [field for field in SCHEMA if (table, field.name) not in columns]
        if missing and (table, "span_id") in columns:
            added = ", ".join(f"ADD COLUMN IF NOT EXISTS {_span_column(field)}" for field in missing)
            yield f"ALTER TABLE {quoted(database)}.{table}{_on(cluster)} {added}"
    for table in ("scores_local", "scores"):
        if (table, "id") in columns and (table, "low") not in columns:
            added = ", ".join(
                f"ADD COLUMN IF NOT EXISTS {end} Nullable(Float64) "
                f"DEFAULT if(source = 'judge' AND name = 'helpfulness', {grade}, NULL)"  # the built-in rubric's scale
                for end, grade in (("low", 1), ("high", 5))
            )
            yield f"ALTER TABLE {quoted(database)}.{table}{_on(cluster)} {added}"


class Tables:
    """The tables of one database, created or upgraded at first use. `tables["scores"]` is a table's qualified name."""

    def __init__(self, server: ClickHouseClient) -> None:
        self.server, self._exist = server, False

    def __getitem__(self, name: str) -> str:
        server = self.server
        if not self._exist:
            found = server.read(f"SELECT table, name FROM system.columns WHERE database = {literal(server.database)}")
            columns = {(row["table"], row["name"]) for row in found.to_pylist()}
            if not set(TABLES) <= {table for table, _ in columns}:
                for statement in definitions(server.database, server.cluster):
                    server.run(statement)
            for statement in _additions(server.database, server.cluster, columns):
                server.run(statement)
            self._exist = True
        return f"{quoted(server.database)}.{name}"

    def drop(self) -> None:
        """Delete the database, if it exists."""
        self.server.run(f"DROP DATABASE IF EXISTS {quoted(self.server.database)}{_on(self.server.cluster)} SYNC")

    def hide(self, name: str, where: str) -> None:
        """Delete the rows of the table `name` that match `where`, with ClickHouse's "lightweight delete".

        Queries no longer see the rows, but their bytes stay on disk until ClickHouse next merges that data.
        """
        self.server.run(f"DELETE FROM {self.local(name)} WHERE {where}")

    def alter(self, name: str, change: str) -> None:
        self.server.run(f"ALTER TABLE {self.local(name)} {change}")

    def local(self, name: str) -> str:
        """Return the SQL that names a table in an ALTER or a DELETE.

        On a cluster, that is `NAME_local ON CLUSTER ...`, the replicated table on every host.
        """
        return self[name] + ("_local" if self.server.cluster else "") + _on(self.server.cluster)


def _on(cluster: str | None) -> str:
    return f" ON CLUSTER {literal(cluster)}" if cluster else ""
