"""The store's operations: the only way to spans and scores."""

from __future__ import annotations

import functools
import json
import logging
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeVar

from ...core.backend import use
from ...core.errors import CheckreinError, NotFoundError, UnavailableError
from ...core.service import Service, operation
from ...core.workspace import Workspace
from .. import names
from ..cost.prices import PriceList
from ..cost.rates import NO_END
from ..outcomes import TaskOutcome
from ..privacy.filters import workspace_filter
from ..privacy.rules import PrivacyRules
from ..queries.cost_text import outdated_sentence
from ..queries.records import (
    ConversationPage,
    CostGroup,
    CostQuery,
    CostReport,
    DailySum,
    ExportContent,
    ExportPage,
    ExportView,
    FailurePage,
    Filter,
    Health,
    PruneRequest,
    PruneResult,
    TaskStats,
    TracePage,
    TraceQuery,
)
from ..rows import Row, to_rows, to_span
from ..scores import Score
from ..span import Span
from ..storage.disk import MIN_FREE_BYTES, explaining_os_errors, free_bytes, using_reserve
from ..storage.manifest import list_segments
from ..storage.media import restore_rows, restore_table
from ..traces.trace import Trace
from .maintenance import BackgroundMaintenance, maintenance_lock, remap, remap_or_schedule
from .storages import Storage, storage_of

if TYPE_CHECKING:
    import pyarrow as pa

    from ..storage.reader import SpanReader
    from ..storage.snapshot import Snapshot

T = TypeVar("T")

MAX_SEGMENT_SPANS = 5_000
MAX_SQL_ROWS = 1_000_000

logger = logging.getLogger("checkrein")


@dataclass(frozen=True)
class AddedSpans:
    trace_ids: list[str]  # of the traces that gained a span
    spans: int
    duplicates: int

    @property
    def traces(self) -> int:
        return len(self.trace_ids)

    def __add__(self, other: AddedSpans) -> AddedSpans:
        trace_ids = sorted({*self.trace_ids, *other.trace_ids})
        return AddedSpans(trace_ids, self.spans + other.spans, self.duplicates + other.duplicates)


@dataclass(frozen=True)
class StoredTrace:
    spans: list[Span]
    scores: list[Score]
    prices: PriceList


class Store(Service):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._compaction = BackgroundMaintenance(workspace)
        self._has_warned = False

    @operation("ingest", split_argument="spans")
    def append(self, spans: list[Span]) -> None:
        """Store spans. They are on disk when this returns. A second copy of a span changes nothing."""
        self.append_rows(self.rows_for(spans))

    def rows_for(self, spans: list[Span]) -> Iterator[list[Row]]:
        """The half of `append` that is all Python."""
        return row_batches(workspace_filter(self.workspace).spans(spans))

    def append_rows(self, batches: Iterable[list[Row]]) -> None:
        for rows in batches:
            self._compaction.start_if_due(self._storage.append(rows))

    @operation("ingest", "read", split_argument="spans")
    def append_replay(self, spans: list[Span]) -> None:
        """Whoever may read a trace may replay it and keep the result. That can add to no other kind of trace."""
        known = {trace_id for trace_id, _ in self._reader.stored_ids({span.trace_id for span in spans})}
        earlier = [span for trace_id in known for span in self._reader.spans_of(trace_id)]
        with self.catalog.read() as db:  # a task that has no span yet is no replay either
            query = "SELECT 1 FROM tasks WHERE trace_id IN (SELECT value FROM json_each(?))"
            is_task = db.execute(query, (json.dumps([span.trace_id for span in spans]),)).fetchone()
        if is_task or any(span.attributes.get(names.PURPOSE) != names.REPLAY for span in (*spans, *earlier)):
            raise CheckreinError("These spans are not a replay's. Send them with a key that has the ingest scope.")
        self.append(spans)

    @operation(split_argument="spans")
    def add_new(self, spans: list[Span]) -> AddedSpans:
        """Store the spans that are not here yet, and count them, as an import does."""
        seen = self._reader.stored_ids({span.trace_id for span in spans})
        new = []
        for span in spans:
            if (span.trace_id, span.span_id) not in seen:
                seen.add((span.trace_id, span.span_id))
                new.append(span)
        self.append(new)
        return AddedSpans(sorted({span.trace_id for span in new}), len(new), len(spans) - len(new))

    @operation("ingest", "read")
    def span_ids(self, trace_id: str) -> list[str]:
        return [span_id for _, span_id in self._reader.stored_ids({trace_id})]

    @operation("ingest", split_argument="scores")
    def add_scores(self, scores: list[Score]) -> None:
        """Store scores, whether or not their traces have arrived. None is dated later than now."""
        now_ns = time.time_ns()
        scores = [replace(score, time_ns=min(score.time_ns, now_ns)) for score in scores]
        self._storage.scores.add(list(map(workspace_filter(self.workspace).score, scores)))

    @operation("ingest", "read")
    def privacy(self) -> PrivacyRules:
        """What an agent applies before it sends anything."""
        return workspace_filter(self.workspace).rules

    @operation("ingest", "read")
    def redact(self, texts: list[str]) -> list[str]:
        """The texts as they would be stored."""
        return list(map(workspace_filter(self.workspace).text, texts))

    @operation("ingest", "read")
    def prices(self) -> PriceList:
        return PriceList.of(self.workspace.settings)

    @operation("read")
    def trace(self, prefix: str) -> StoredTrace:
        rows = restore_rows(self._reader.rows_of(prefix), self._storage.media.load)
        scores = self._storage.scores.of([rows[0]["trace_id"]], {row.get("conversation") for row in rows})
        return StoredTrace([to_span(row) for row in rows], scores, self.prices())

    @operation("read")
    def traces(self, query: TraceQuery) -> TracePage:
        from ..queries.traces import trace_page

        return self._ask(lambda snapshot: trace_page(snapshot, query))

    @operation("read")
    def sample(self, wanted: Filter, share: float) -> list[str]:
        """The ids of a share of the matching tasks that have ended, in a random order. A trace's id decides both."""
        from ..queries.traces import sampled_ids

        return self._ask(lambda snapshot: sampled_ids(snapshot, wanted, share))

    @operation("read")
    def conversations(self, query: TraceQuery) -> ConversationPage:
        """The matching traces, by conversation. Those that belong to none are left out."""
        from ..queries.traces import conversation_page

        return self._ask(lambda snapshot: conversation_page(snapshot, query))

    @operation("read")
    def cost(self, query: CostQuery) -> CostReport:
        from ..queries.costs import Costs

        outdated = self._catch_up()
        report = self._reader.ask(self.prices(), lambda snapshot: Costs(snapshot, query).report())
        return replace(report, outdated_spans=outdated)

    @operation("read")
    def cost_groups(self, query: CostQuery) -> list[CostGroup]:
        """The groups of `cost` alone, in one pass."""
        from ..queries.costs import Costs

        return self._ask(lambda snapshot: Costs(snapshot, query).groups())

    @operation("read")
    def failures(self, query: TraceQuery) -> FailurePage:
        """What went wrong in the matching traces, also in those that recovered. The query's order is not used."""
        from ..queries.health import failure_page

        return self._ask(lambda snapshot: failure_page(snapshot, query))

    @operation("read")
    def time_range(self, wanted: Filter) -> tuple[int, int] | None:
        """When the first and the last matching trace began."""
        from ..queries.health import time_range

        return self._ask(lambda snapshot: time_range(snapshot, wanted))

    @operation("read")
    def health(self, wanted: Filter) -> Health:
        from ..queries.health import health

        outdated = self._catch_up()
        found = self._reader.ask(self.prices(), lambda snapshot: health(snapshot, wanted))
        return replace(found, outdated_spans=outdated)

    @operation("read")
    def by_version(self, wanted: Filter) -> dict[str, TaskStats]:
        """The figures of the matching tasks that used each version, at any step."""
        from ..queries.health import by_version

        return self._ask(lambda snapshot: by_version(snapshot, wanted))

    @operation("read")
    def outcomes(self, trace_ids: list[str]) -> list[TaskOutcome]:
        """Of those of these traces that have a span."""
        from ..queries.traces import outcomes

        return self._ask(lambda snapshot: outcomes(snapshot, trace_ids))

    @operation("read")
    def sql(self, query: str, first_rows: int | None = None) -> pa.Table:
        import pyarrow as pa

        from ..queries.sql import run_sql

        run = functools.partial(run_sql, query=query, max_rows=MAX_SQL_ROWS, first_rows=first_rows)
        table = self._ask(run, alone=True)
        return pa.concat_tables(restore_table(table, functools.cache(self._storage.media.load)))

    @operation("read")
    def tallies(self) -> list[DailySum]:
        """Sums over all traces, for metrics. Those that may still get their root are left for later."""
        from ..queries.health import daily_sums

        return self._ask(daily_sums)

    @operation("read")
    def export_pages(self, wanted: Filter, after: tuple[int, str]) -> list[ExportPage]:
        """The next of the matching traces, after the `end` of a page. Empty when there are no more."""
        from ..queries.export_pages import plan_pages

        return self._ask(lambda snapshot: plan_pages(snapshot, wanted, after))

    @operation("read")
    def export_content(self, page: ExportPage) -> ExportContent:
        from ..queries.export_pages import page_content

        return self._ask(lambda snapshot: page_content(snapshot, page))

    @operation("read")
    def export_table(self, page: ExportPage, view: ExportView) -> pa.Table:
        from ..queries.export_pages import page_table

        return self._ask(lambda snapshot: page_table(snapshot, page, view))

    @operation("read")
    def media(self, digest: str) -> str | None:
        """The base64 text that a reference in an exported page stands for."""
        if not re.fullmatch("[0-9a-f]{64}", digest):
            raise CheckreinError(f"{digest[:80]!r} is not a SHA-256 digest in hex.")
        return self._storage.media.load(digest)

    @operation("read")
    def fresh_spans(self) -> int:
        """How many spans compaction has yet to settle, or to read again after an upgrade."""
        outdated = self._storage.outdated()
        return self._storage.backlog().spans + outdated.spans - outdated.fresh_spans

    @operation()
    def compact(self, one_step: bool = False) -> int:
        """Settle every outdated or fresh span now, or as many as fit in memory at once, and return their number."""
        if not self._storage.exists():
            return 0
        with maintenance_lock(self.workspace), explaining_os_errors(self.workspace):
            settled = self._storage.remap_step() if one_step else remap(self._storage)
            if not (one_step and settled):
                settled += self._storage.settle(one_step)
            self.catalog.release_free_pages()
        return settled

    @operation()
    def prune(self, pruning: PruneRequest, dry_run: bool = False) -> PruneResult:
        """Delete traces with their scores, or only their content. The bytes have left the disk when this returns."""
        from . import pruning as erasing

        if pruning.users and dry_run:
            self._catch_up()
        only_looks = dry_run or not self._storage.exists()
        lock = nullcontext() if only_looks else maintenance_lock(self.workspace)
        with explaining_os_errors(self.workspace), lock, using_reserve(self.workspace):
            pruning = replace(pruning, trace_ids=[self._reader.whole_id(prefix) for prefix in pruning.trace_ids])
            if only_looks:
                return erasing.preview(self._storage, pruning)[0]
            pruned = erasing.prune(self.workspace, pruning)
            erasing.erase_remains(self.workspace)
        return pruned

    @operation()
    def start_upkeep(self) -> None:
        """Start compaction, remapping, retention or a check of files in the background, if one is due."""
        self._compaction.start_if_due(self._storage.backlog())
        self._compaction.start_if_unchecked(list_segments(self.workspace))
        if self._storage.outdated().spans and self._storage.can_remap():
            self._compaction.start_if_idle()

    def check_health(self) -> None:
        """Raise UnavailableError if this process cannot store or read spans."""
        self._storage.check_health()
        if free_bytes(self.workspace) <= MIN_FREE_BYTES:
            raise UnavailableError("The workspace's disk is full. Free some space, for example with `checkrein prune`.")

    def free_memory(self) -> None:
        """Of this process, so it is no operation."""
        self._storage.free_memory()

    def _ask(self, question: Callable[[Snapshot], T], *, alone: bool = False) -> T:
        if (outdated := self._catch_up()) and not self._has_warned:
            self._has_warned = True
            logger.warning(outdated_sentence(outdated))
        return self._reader.ask(self.prices(), question, alone=alone)

    def _catch_up(self) -> int:
        return remap_or_schedule(self.workspace, self._storage, self._compaction)

    @property
    def _storage(self) -> Storage:
        return storage_of(self.workspace)

    @property
    def _reader(self) -> SpanReader:
        return self._storage.reader


def row_batches(spans: list[Span]) -> Iterator[list[Row]]:
    for start in range(0, len(spans), MAX_SEGMENT_SPANS):
        yield list(map(_storable, to_rows(spans[start : start + MAX_SEGMENT_SPANS])))


def _storable(row: Row) -> Row:
    """OTLP's times are unsigned, and a number that its column cannot hold would break every later query."""
    if not (0 <= row["start_ns"] < NO_END and 0 <= row["end_ns"] < NO_END):
        row |= {column: min(max(row[column], 0), NO_END - 1) for column in ("start_ns", "end_ns")}
    if not (0 <= row["otel_kind"] < 2**31 and 0 <= row["status_code"] < 2**31):
        row |= {column: 0 for column in ("otel_kind", "status_code") if not 0 <= row[column] < 2**31}
    return row


def load_trace(prefix: str) -> Trace:
    """The trace whose id starts with `prefix`."""
    stored = use(Store).trace(prefix)
    return Trace(stored.spans, stored.prices, stored.scores)


def find_trace(trace_id: str | None) -> Trace | None:
    """The trace, if there is an id and the store still has it."""
    try:
        return load_trace(trace_id) if trace_id else None
    except NotFoundError:
        return None


def start_due_maintenance() -> None:
    """For a server's timer: retention must run while no spans arrive, too."""
    use(Store).start_upkeep()
