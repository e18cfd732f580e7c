"""Finalizing simple traces with vectorized column operations, which is several times faster than `finalize_trace`.

A trace is *simple* if no rule of `traces/finalize.py` has anything to merge or to choose in it:

- It is a whole tree with one root, and has no log record, no duplicate span and no value in the `saving` column.
- Its model spans have no children and come from one sender (instrumentation library). Its tool spans also come from one
  sender.
- Any other span with token usage has a model span with usage below it, so it only repeats a total.
- Each column that spans inherit, such as `user`, has at most one value in the trace.

A test compares the results with those of `finalize_trace`, which finalizes all other traces.
"""

from collections.abc import Iterable

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from .. import names
from ..cost.rates import PriceKey, price_key
from ..dialects.tables import MERGED_TOOLS
from ..rows import USAGE_COLUMNS
from ..span import LOG, STATUS_ERROR
from ..traces.finalize import TRACE_LABELS
from ..traces.recorded_calls import MODEL_KINDS

Flags = npt.NDArray[np.bool_]
Indexes = npt.NDArray[np.intp]

_DOUBLINGS = 5  # a simple trace has at most 2 ** 5 levels below its root
_INHERITED = (*TRACE_LABELS, "metadata")
_ORDER = [("trace_id", "ascending"), ("start_ns", "ascending"), ("end_ns", "descending"), ("span_id", "ascending")]


def finalize_simple_traces(table: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Finalize the simple traces among rows that have not been finalized.

    Returns:
        `(finalized, others)`. `finalized` has the rows of the simple traces, sorted by trace and then by start time.
            `others` has the remaining rows, unchanged and in their given order.
    """
    if not len(table):
        return table, table
    spans = _SpanColumns(table)
    is_simple = ~spans.any_in_trace(spans.complications())
    if not is_simple.any():
        return table[:0], table
    order = pc.sort_indices(table, _ORDER).to_numpy()
    columns = dict(zip(table.column_names, table.columns, strict=True)) | spans.finalized_columns()
    return pa.table(columns).take(order[is_simple[order]]), table.filter(~is_simple)


class _SpanColumns:
    """The spans of many traces, as arrays with one item for each row of a table."""

    def __init__(self, table: pa.Table) -> None:
        self._table, self._rows = table, np.arange(len(table))
        self._traces = _codes(table["trace_id"])
        self._is_root = ~self._has("parent_id")
        self._is_model, self._is_tool = self._is("kind", MODEL_KINDS), self._is("kind", ["tool"])
        self._has_usage = self._has("input_tokens") | self._has("output_tokens")

    def any_in_trace(self, flags: Flags) -> Flags:
        """Return for each row whether any row of its trace is flagged."""
        return self._one_in_trace(flags) >= 0

    def complications(self) -> Flags:
        """Return a boolean for each row, which is true if the row prevents its trace from being simple.

        The module's docstring defines a simple trace.
        """
        table, rows, is_model = self._table, self._rows, self._is_model
        first_copies, parents = (self._rows_with_ids(table[name]) for name in ("span_id", "parent_id"))
        parents = np.where(self._traces[parents] == self._traces, parents, rows)
        tops = parents
        for _ in range(_DOUBLINGS):
            tops = tops[tops]
        found: Flags = (first_copies != rows) | (tops != self._one_in_trace(self._is_root))
        found |= self._is("kind", [LOG]) | self._has("saving") | (is_model[parents] & ~self._is_root)
        found |= self._is("sender", [names.RECORDER]) & ~is_model
        found |= self._has_usage & ~_with_ancestors(self._has_usage & is_model, parents)
        found |= self._varies("sender", is_model) | self._varies("sender", self._is_tool)
        for name in self._used((*_INHERITED, "span_release")):
            found |= self._varies(name, self._has(name))
        is_side_call = self._is("purpose", names.SIDE_PURPOSES)
        return found | (self._is_root & ~is_side_call & self.any_in_trace(is_side_call))

    def finalized_columns(self) -> dict[str, pa.Array]:
        """Return the columns that finalizing changes. Only the values in the rows of simple traces are meaningful."""
        table, is_model, is_root = self._table, self._is_model, self._is_root
        is_tool_call = self._is_tool & ~self._is("tool", [MERGED_TOOLS])
        is_call = is_model | is_tool_call
        columns = {"call": _take(pa.array(["tool", "model"]), is_model.astype(np.intp), is_call)}
        columns["price_key"] = self._price_keys(columns["call"], is_call)
        keeps_usage = is_model | (is_tool_call & ~self._has_usage)
        for name in self._used(USAGE_COLUMNS):
            columns[name] = _take(table[name], self._rows, keeps_usage)
        for name in self._used(_INHERITED):
            columns[name] = self._shared(name)
        columns["purpose"] = columns.get("purpose", table["purpose"]).fill_null(names.PRODUCTION)
        if self._used(["span_release"]):
            columns["release"] = pc.coalesce(self._shared("span_release"), self._shared("release"))
        outcome = pc.if_else(pc.equal(table["status_code"], STATUS_ERROR), "failed", "completed")
        is_task = self._is("status", ["incomplete"]) | self.any_in_trace(is_call | self._is("kind", ["agent"]))
        return columns | {
            "status": pc.coalesce(table["status"], _take(outcome, self._rows, is_root)),
            "is_top": pa.array(is_root, mask=~is_root),
            "is_task": pa.array(is_task, mask=~is_root),
            "trace_start_ns": pa.array(self._over_trace(np.minimum, "start_ns"), mask=~is_root),
            "trace_end_ns": pa.array(self._over_trace(np.maximum, "end_ns"), mask=~is_root),
        }

    def _shared(self, name: str) -> pa.Array:
        """Return the column `name` with one value spread over each trace.

        All rows of a trace get the value of one row of that trace that is not null. If there is none, they stay null.
        """
        sources = self._one_in_trace(self._has(name))
        return _take(self._table[name], sources, sources >= 0)

    def _price_keys(self, calls: pa.Array, is_call: Flags) -> pa.Array:
        """Return each call's price key. It is computed once for each distinct model or tool."""
        parts = self._table.select(self._used(PriceKey._fields)).append_column("call", calls)
        groups = np.zeros_like(self._rows)
        for column in parts.columns:
            groups = _codes(pa.array(groups * (len(groups) + 1) + _codes(column)))
        examples = np.zeros(groups.max() + 1, np.intp)
        examples[groups] = self._rows
        keys = [price_key(row) if row["call"] else None for row in parts.take(examples).to_pylist()]
        return _take(pa.array(keys, pa.string()), groups, is_call)

    def _rows_with_ids(self, span_ids: pa.ChunkedArray) -> Indexes:
        """Return, for each item of `span_ids`, the index of the first row with that span id.

        `span_ids` has one item for each row. Where no row has the id, the result is the item's own index.
        """
        found = pc.index_in(span_ids, self._table["span_id"]).fill_null(-1).to_numpy()
        return np.where(found >= 0, found, self._rows)

    def _one_in_trace(self, flags: Flags) -> Indexes:
        """Return for each row the index of one flagged row of its trace, or -1 if the trace has none."""
        chosen = np.full(len(flags), -1)
        chosen[self._traces[flags]] = self._rows[flags]
        return chosen[self._traces]

    def _varies(self, name: str, among: Flags) -> Flags:
        """Find the traces whose rows differ in the column `name`, and flag at least one row of each.

        Only the rows that are flagged in `among` are compared.
        """
        codes = _codes(self._table[name])
        varies: Flags = among & (codes != codes[self._one_in_trace(among)])
        return varies

    def _over_trace(self, extreme: np.ufunc, name: str) -> npt.NDArray[np.int64]:
        """Return, for each row, the lowest or the highest value that its trace has in the column `name`.

        `extreme` says which: it is `np.minimum` or `np.maximum`.
        """
        values = self._table[name].to_numpy()
        extremes = np.zeros(len(values), np.int64)
        extremes[self._traces] = values
        extreme.at(extremes, self._traces, values)
        return extremes[self._traces]

    def _used(self, columns: Iterable[str]) -> list[str]:
        return [name for name in columns if self._table[name].null_count < len(self._table)]

    def _has(self, name: str) -> Flags:
        return np.asarray(self._table[name].is_valid())

    def _is(self, name: str, values: Iterable[str]) -> Flags:
        return np.asarray(pc.is_in(self._table[name], pa.array(values, pa.string())))


def _codes(values: pa.ChunkedArray | pa.Array) -> Indexes:
    """Return a number for each value, counting from 0. Equal values get the same number, and so do nulls."""
    return np.asarray(pc.index_in(values, pc.unique(values)), np.intp)


def _take(values: pa.ChunkedArray | pa.Array, indexes: Indexes, wanted: Flags) -> pa.Array:
    """Return the values at `indexes`, with a null wherever `wanted` is false."""
    return values.take(pa.array(indexes, mask=~wanted))


def _with_ancestors(flags: Flags, parents: Indexes) -> Flags:
    """Return `flags`, with the ancestors of the flagged rows flagged too."""
    flags = flags.copy()
    for _ in range(_DOUBLINGS + 1):
        flags[parents[flags]] = True
        parents = parents[parents]
    return flags
