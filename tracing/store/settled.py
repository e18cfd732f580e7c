"""Turning a table of rows as they came into a settled one. Compaction and queries on fresh spans share this."""

from collections import defaultdict
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from ..rows import Row, to_row, to_span
from ..settling import settle
from ..span import LOG
from .columns import BULK, FACTS, to_table

_ROWS_AT_A_TIME = 5_000  # as Python objects, rows take ten times their room


def settle_table(table: pa.Table) -> pa.Table:
    """Drop second copies, settle each trace, and sort so that a trace lies together. The first copy wins."""
    order = pc.sort_indices(table["trace_id"])  # stable
    facts = table.select(FACTS.names).take(order).append_column("position", order)
    parts, positions = [FACTS.empty_table()], []
    for traces in _whole_traces(facts):
        rows: list[Row] = []
        for trace in traces:
            rows += [node.row for node in settle(list(trace.values()))]
            rows += [row for row in trace.values() if row["kind"] == LOG]
        parts.append(to_table(rows, FACTS))
        positions += [row["position"] for row in rows]
    settled = pa.concat_tables(parts)
    for name in BULK.names:
        if name in table.column_names:
            settled = settled.append_column(name, table[name].take(pa.array(positions, pa.int64())))
    return settled


def unsettle(table: pa.Table) -> pa.Table:
    """Settled rows as they came, read again from their own attributes, to be settled with spans that came late."""
    return to_table([to_row(to_span(row)) for row in table.to_pylist()])


def _whole_traces(facts: pa.Table) -> Iterator[list[dict[str, Row]]]:
    """Batches of traces, each as its rows by span id, from a table that is sorted by trace."""
    used = facts.select([name for name in facts.column_names if facts[name].null_count < facts.num_rows])
    traces: dict[str, dict[str, Row]] = defaultdict(dict)
    for start in range(0, used.num_rows, _ROWS_AT_A_TIME):
        for row in used.slice(start, _ROWS_AT_A_TIME).to_struct_array().to_pylist():  # twice as quick as a table's
            traces[row["trace_id"]].setdefault(row["span_id"], row)
        yield [traces.pop(trace_id) for trace_id in list(traces)[:-1]]  # the last may go on in the next slice
    yield list(traces.values())
