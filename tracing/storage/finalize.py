"""Finalizing and remapping Arrow tables of rows.

Finalizing fills in the columns that depend on a whole trace, such as which spans are real calls. Remapping rebuilds
rows from their stored attributes after the dialects have changed.

Compaction and queries on uncompacted spans share this code, so no answer depends on whether compaction has run.
"""

from collections import defaultdict
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from ..rows import DIALECT_VERSION, Row, to_rows, to_span
from ..span import LOG
from ..traces.finalize import finalize_trace
from .columns import FACTS, to_dicts, to_table
from .segments import concatenate, oldest_version
from .simple_traces import finalize_simple_traces

_ROWS_AT_A_TIME = 5_000  # as Python objects, rows take ten times the memory
_UNTOUCHED = ("name", "otel_kind", "tool_call_id", "error_type", "truncated", "input_corrected", "dialect_version")
_ONLY_READ = (
    *("trace_id", "span_id", "parent_id", "kind", "sender", "tool"),
    *("start_ns", "end_ns", "status_code", "span_release"),
)
_READ = pa.schema(field for field in FACTS if field.name not in _UNTOUCHED)
_WORKED_ON = pa.schema(field for field in _READ if field.name not in _ONLY_READ)


def finalize_table(table: pa.Table) -> pa.Table:
    """Remove duplicate spans from `table`, and finalize each trace in it.

    If a span appears several times, its first row is kept. In the result, the rows of each trace are adjacent.
    """
    simple, others = finalize_simple_traces(table)
    return pa.concat_tables([simple, finalize_each_trace(others)]) if len(others) else simple


def finalize_each_trace(table: pa.Table) -> pa.Table:
    """Do the work of `finalize_table` one trace at a time, which handles traces of every shape."""
    order = pc.sort_indices(table["trace_id"])  # stable
    facts = table.select(_READ.names).take(order).append_column("position", order)
    parts, positions = [_WORKED_ON.empty_table()], []
    for traces in _whole_traces(facts):
        rows: list[Row] = []
        for trace in traces:
            given = list(trace.values())
            nodes = finalize_trace(given)
            rows += [node.row for node in nodes]
            rows += [row for row in given if row["kind"] == LOG] if len(nodes) < len(given) else ()
        parts.append(to_table(rows, _WORKED_ON))
        positions += [row["position"] for row in rows]
    finalized, kept = (
        pa.concat_tables(parts),
        table.drop_columns(_WORKED_ON.names).take(pa.array(positions, pa.int64())),
    )
    return pa.table({name: (kept if name in kept.schema.names else finalized)[name] for name in table.column_names})


def remap_table(table: pa.Table) -> pa.Table:
    """Rebuild rows from their stored attributes with the current dialects. The result is not finalized."""
    slices = (table.slice(start, _ROWS_AT_A_TIME) for start in range(0, len(table), _ROWS_AT_A_TIME))
    return concatenate(to_table(to_rows(map(to_span, to_dicts(part)))) for part in slices)


def remap_if_outdated(uncompacted: pa.Table) -> pa.Table:
    """Return uncompacted rows, rebuilt with the current dialects if an earlier version built any of them."""
    return remap_table(uncompacted) if is_outdated(uncompacted) else uncompacted


def is_outdated(table: pa.Table) -> bool:
    return oldest_version(table) < DIALECT_VERSION


def _whole_traces(facts: pa.Table) -> Iterator[list[dict[str, Row]]]:
    """Yield lists of complete traces from a table that is sorted by trace id.

    Each trace is a dict of its rows by span id.
    """
    traces: dict[str, dict[str, Row]] = defaultdict(dict)
    for start in range(0, facts.num_rows, _ROWS_AT_A_TIME):
        for row in to_dicts(facts.slice(start, _ROWS_AT_A_TIME)):
            traces[row["trace_id"]].setdefault(row["span_id"], row)
        yield [traces.pop(trace_id) for trace_id in list(traces)[:-1]]  # the last may continue in the next slice
    yield list(traces.values())
