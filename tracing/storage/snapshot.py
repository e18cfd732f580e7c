"""The store at one point in time, as DuckDB views in which uncompacted spans look the same as compacted ones.

facts   Every span once, finalized, with only the small columns.
priced  `facts` with cost_usd, cost_source and cache_savings_usd.
whole   `facts` with the bulky columns too.
stored  The rows as stored, including duplicates and log records. This is the fast way to the bulky columns.
sums    Like `facts`, but each row is the sum of `calls` spans of one trace. `priced_sums` adds the costs.

`sums` and `priced_sums` exist only after a call to `Snapshot.create_sum_views`.
"""

import functools
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ..cost.prices import PriceList
from ..cost.rates import Rate
from ..span import LOG
from . import engine, pricing, sums
from .checksums import is_usable
from .columns import BULK, FACTS, SCHEMA, TRACE_IDS
from .finalize import finalize_table, remap_table
from .footers import read_footer
from .manifest import Manifest, Segment
from .score_table import ScoreTable
from .segments import concatenate, only_traces, price_keys, read_rows, read_staged, without_traces
from .trace_index import may_hold

CLOCK_SKEW_NS = 300 * 10**9  # how far a sender's clock may be ahead
_FEW_SEGMENTS = 8  # up to this many unindexed segments are faster to read than to search first


@dataclass(frozen=True)
class UncompactedSpans:
    """The traces that have uncompacted spans, finalized in memory. A reader caches this between queries.

    Attributes:
        manifest: The manifest that was read.
        staged: The rows of the uncompacted batches that are stored in the catalog. They are not finalized.
        raw: The rows of the uncompacted segments, with only the small columns (`FACTS`). They are not finalized.
        facts: The finalized rows of every trace in `staged` or `raw`, with only the small columns. They include any
            spans of those traces that were compacted earlier.
        reopened: The ids of the traces that also have spans in a finalized segment.
    """

    manifest: Manifest
    staged: pa.Table
    raw: pa.Table
    facts: pa.Table
    reopened: pa.Table

    @classmethod
    def none(cls, manifest: Manifest) -> "UncompactedSpans":
        """Return an empty `UncompactedSpans`. Its manifest lists only the finalized segments of `manifest`."""
        facts = FACTS.empty_table()
        return cls(Manifest(manifest.finalized, (), ()), SCHEMA.empty_table(), facts, facts, TRACE_IDS.empty_table())

    def updated(self, manifest: Manifest, db: engine.Connection) -> "UncompactedSpans":
        """Return an `UncompactedSpans` that is up to date with a newer manifest.

        If spans were only appended since this one, just the traces that got new spans are finalized again.
        """
        known = self.manifest
        if manifest == known:
            return replace(self, manifest=manifest)  # its checksums may be newer
        staged, raw = len(known.staged), len(known.raw)
        if Manifest(manifest.finalized, manifest.raw[:raw], manifest.staged[:staged]) != known:
            return UncompactedSpans.none(manifest).updated(manifest, db)
        new_raw = read_rows(manifest.raw[raw:], FACTS)
        return self._with(manifest, read_staged(manifest.staged[staged:]), new_raw, db)

    def _with(
        self, manifest: Manifest, new_staged: pa.Table, new_raw: pa.Table, db: engine.Connection
    ) -> "UncompactedSpans":
        grown = pc.unique(concatenate([new_staged, new_raw], TRACE_IDS)["trace_id"])
        earlier = remap_table(engine.rows_of_traces(db, engine.segments_holding(db, manifest.finalized, grown), grown))
        staged = concatenate([self.staged, new_staged]).combine_chunks()
        raw = concatenate([self.raw, new_raw], FACTS).combine_chunks()
        finalized = finalize_table(only_traces(concatenate([earlier, staged, raw], FACTS), grown))
        facts = concatenate([without_traces(self.facts, grown), finalized], FACTS).combine_chunks()
        reopened = pc.unique(concatenate([self.reopened, earlier], TRACE_IDS)["trace_id"])
        return UncompactedSpans(manifest, staged, raw, facts, pa.table({"trace_id": reopened}))


class Snapshot:
    """A DuckDB connection to the store at one point in time, with the prices and scores.

    The module docstring lists its views.
    """

    _lazy = "WITH (defer_binding)"  # a query pays only for the views that it reads

    def __init__(
        self, db: engine.Connection, uncompacted: UncompactedSpans, prices: PriceList, scores: ScoreTable
    ) -> None:
        self.db, self.manifest, self.prices, self.scores = db, uncompacted.manifest, prices, scores
        finalized, raw = self.manifest.finalized, self.manifest.raw
        self._finalized: Sequence[Segment] = finalized
        self.price_keys = {
            *price_keys(uncompacted.facts),
            *(key for segment in finalized for key in segment.price_keys),
        }
        db.register("uncompacted_rows", uncompacted.facts)
        db.register("staged", uncompacted.staged)
        db.register("reopened", uncompacted.reopened)
        db.register("rates", pricing.rate_table(self.price_keys, prices.rates))
        self._is_reopened = is_reopened = "trace_id IN (FROM reopened)" if uncompacted.reopened.num_rows else "false"
        self._uncompacted_ids, self._has_uncompacted = uncompacted.facts["trace_id"], uncompacted.facts.num_rows > 0
        db.execute(f"""
            CREATE TEMP VIEW finalized_spans {self._lazy} AS
                FROM finalized WHERE kind <> '{LOG}' AND NOT ({is_reopened});
            CREATE TEMP VIEW uncompacted_facts {self._lazy} AS FROM uncompacted_rows WHERE kind <> '{LOG}';
            CREATE TEMP VIEW priced {self._lazy} AS {pricing.priced("facts")};
            {self._span_views(finalized, raw, "true")}
        """)

    @functools.cached_property
    def present_ns(self) -> int:
        """The time at which a period that runs until "now" ends: the current time plus the allowed clock skew."""
        return time.time_ns() + CLOCK_SKEW_NS

    def may_lack_is_task(self) -> bool:
        """Return whether some top span may have a null `is_task`, as in segments that were compacted in format 1."""
        return any(read_footer(segment.path).may_lack_is_task for segment in self._finalized)

    def rates(self) -> list[Rate]:
        """Return every rate that can apply to a stored call."""
        return [rate for key in self.price_keys for rate in self.prices.rates(key)]

    def create_sum_views(self, *cuts_ns: int | None, rates: Iterable[Rate] = ()) -> None:
        """Create the views `sums` and `priced_sums`, in which one row may be the sum of several spans of a trace.

        Args:
            *cuts_ns: The times by which the caller will filter the views. Spans from before one of these times are
                never summed with spans from after it.
            rates: Any other rates at which the caller will price the rows. Spans are summed only if these rates can
                price the sums exactly too.
        """
        rows = self._sums(cuts_ns) if sums.are_fine_enough([*self.rates(), *rates]) else None
        self.db.execute(f"""
            CREATE OR REPLACE TEMP VIEW sums {self._lazy} AS {rows or f"SELECT {sums.AS_SUMS} FROM facts"};
            CREATE OR REPLACE TEMP VIEW priced_sums {self._lazy} AS {pricing.priced("sums", summed=True)};
        """)

    def narrow(self, trace_ids: list[str], since_ns: int = 0) -> None:
        """Restrict the views to these traces, so that a query's time does not grow with the store.

        The ids are also available to queries as the table `page`. If you know that none of the traces began before some
        time, pass it as `since_ns`, so that older segments are skipped.
        """
        db, wanted = self.db, pa.array(trace_ids, pa.string())
        self._has_uncompacted = bool(pc.any(pc.is_in(self._uncompacted_ids, wanted)).as_py())
        self._finalized = finalized = self._holding(self.manifest.finalized, wanted, since_ns)
        raw = self._holding(self.manifest.raw, wanted, since_ns) if self._has_uncompacted else []
        db.register("page", pa.table({"trace_id": wanted}))
        db.execute(self._span_views(finalized, raw, "trace_id IN (FROM page)"))

    def rows(self, query: str, parameters: list[Any] | None = None) -> list[dict[str, Any]]:
        """Run a query, and return its rows as dictionaries."""
        cursor = self.db.execute(query, parameters)
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]

    def _span_views(self, finalized: Sequence[Segment], raw: Sequence[Segment], where: str) -> str:
        """Return the SQL that creates the views `stored`, `facts` and `whole` over the rows that meet `where`.

        If there are no uncompacted spans, the SQL for them is left out. Merely planning that SQL takes about as long as
        reading a page of traces.
        """
        facts, bulk = (", ".join(f'"{name}"' for name in schema.names) for schema in (FACTS, BULK))
        views = {
            "finalized": f"FROM {engine.scan_for_queries(finalized)} WHERE {where}",
            "stored": "FROM finalized",
            "facts": f"SELECT {facts} FROM finalized_spans",
            "whole": "FROM finalized_spans",
        }
        if self._has_uncompacted:
            earlier = "" if self._is_reopened == "false" else f"UNION ALL FROM finalized WHERE {self._is_reopened}"
            views["uncompacted"] = f"FROM (FROM {engine.scan(raw)} UNION ALL FROM staged) WHERE {where}"
            views["stored"] += " UNION ALL FROM uncompacted"
            views["facts"] += " UNION ALL FROM uncompacted_facts"
            views["whole"] += f"""
                UNION ALL BY NAME
                FROM uncompacted_facts JOIN (
                    SELECT DISTINCT ON (trace_id, span_id) trace_id, span_id, {bulk} FROM (FROM uncompacted {earlier})
                ) USING (trace_id, span_id)
            """
        return ";".join(f"CREATE OR REPLACE TEMP VIEW {name} {self._lazy} AS {rows}" for name, rows in views.items())

    def _sums(self, cuts_ns: Iterable[int | None]) -> str | None:
        """Return a query over the segments' files of precomputed sums, or None if no such file is usable.

        `cuts_ns` are the times by which the caller will filter. A segment with spans on both sides of such a time is
        read span by span instead.
        """
        finalized, cuts = self._finalized, [cut for cut in cuts_ns if cut is not None]
        uncut = (s for s in finalized if not any(s.first_ns < cut <= s.last_ns for cut in cuts))
        whole = [segment for segment in uncut if is_usable(segment, segment.sums_path)]
        if not whole:
            return None
        summed = engine.scan_files([segment.sums_path for segment in whole], sums.SCHEMA)
        parts = [f"FROM {summed} WHERE NOT ({self._is_reopened})"]
        if others := [segment for segment in finalized if segment not in whole]:
            spans = f"{engine.scan_for_queries(others)} WHERE kind <> '{LOG}' AND NOT ({self._is_reopened})"
            parts.append(f"SELECT {sums.AS_SUMS} FROM {spans}")
        if self._has_uncompacted:
            parts.append(f"SELECT {sums.AS_SUMS} FROM uncompacted_facts")
        return " UNION ALL ".join(parts)

    def _holding(self, segments: Iterable[Segment], trace_ids: pa.Array, since_ns: int) -> list[Segment]:
        near = may_hold((segment for segment in segments if segment.last_ns >= since_ns), trace_ids)
        unindexed = sum(not segment.has_sums for segment in near)
        return near if unindexed <= _FEW_SEGMENTS else engine.segments_holding(self.db, near, trace_ids)
