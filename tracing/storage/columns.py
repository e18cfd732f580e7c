"""The Arrow schemas of stored spans and scores, and conversion between rows and tables.

A segment file omits the columns that are null in all of its rows.
"""

import dataclasses
import functools

import pyarrow as pa

from ..rows import COUNT_COLUMNS, Row
from ..scores import Score

_TEXTS = (
    *("trace_id", "span_id", "parent_id", "name", "kind", "sender", "status", "error_type", "step"),
    *("provider", "model", "request_model", "server", "service_tier", "response_id", "tool", "tool_call_id"),
    *("agent", "version", "user", "conversation", "env", "purpose", "run", "case", "metadata", "call", "price_key"),
    *("saving", "inexact", "release", "span_release"),
)

# Small typed columns. Reports and finalization read only these.
FACTS = pa.schema(
    [(name, pa.string()) for name in _TEXTS]
    + [(name, pa.int64()) for name in ("start_ns", "end_ns", "trace_start_ns", "trace_end_ns", "trial", *COUNT_COLUMNS)]
    + [(name, pa.int32()) for name in ("otel_kind", "status_code", "dialect_version")]
    + [(name, pa.float64()) for name in ("billed_usd", "recorded_usd", "first_token_ms")]
    + [(name, pa.bool_()) for name in ("is_top", "is_task", "usage_estimated", "input_corrected", "truncated")]
)

# Message text, and everything else as its sender recorded it. `input` and `output` are the values of the
# attributes named in `input_key` and `output_key`; the last seven are JSON.
BULK = pa.schema(
    (name, pa.large_string())
    for name in (
        *("input", "output", "input_key", "output_key", "status_message"),
        *("content", "attributes", "events", "links", "resource", "scope", "extras"),
    )
)

SCHEMA = pa.unify_schemas([FACTS, BULK])
TRACE_IDS = pa.schema([FACTS.field("trace_id")])

_SCORE_TYPES = {"value": pa.float64(), "time_ns": pa.int64(), "low": pa.float64(), "high": pa.float64()}
_SCORES = pa.schema((field.name, _SCORE_TYPES.get(field.name, pa.string())) for field in dataclasses.fields(Score))


def to_table(rows: list[Row], schema: pa.Schema = SCHEMA) -> pa.Table:
    """Convert rows to a table. Most columns are null for any one sender, so only those in use are converted."""
    names = set().union(*rows)
    used = pa.array(rows, pa.struct(field for field in schema if field.name in names))
    return filled(pa.Table.from_struct_array(used), schema) if names else schema.empty_table()


def to_dicts(table: pa.Table) -> list[Row]:
    """Convert a table to rows, omitting the columns that are entirely null."""
    used = table.select(used_columns(table))
    return list(used.to_struct_array().to_pylist()) if len(used) and used.num_columns else []  # 2x faster as structs


def filled(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return the table with exactly the columns of `schema`, filling the missing ones with nulls."""
    own, nulls = dict(zip(table.column_names, table.columns, strict=True)), functools.cache(pa.nulls)
    columns = [own[field.name] if field.name in own else nulls(table.num_rows, field.type) for field in schema]
    return pa.Table.from_arrays(columns, schema=schema)


def used_columns(table: pa.Table) -> list[str]:
    """Return the names of the columns that have at least one value."""
    return [
        name for name, column in zip(table.column_names, table.columns, strict=True) if column.null_count < len(column)
    ]


def score_arrow(rows: list[tuple[object, ...]]) -> pa.Table:
    """Convert rows from `ScoreTable.rows` to a table."""
    return pa.Table.from_struct_array(pa.array(rows, pa.struct(_SCORES)))
