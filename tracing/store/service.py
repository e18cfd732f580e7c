"""`Store`, the service that reads and maintains stored spans and scores. `SpanWriter` writes them.

Each query is imported inside its method, so that importing this module loads neither DuckDB nor pyarrow.
"""

from __future__ import annotations

import functools
import logging
import re
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeVar

from ...core.backend import use
from ...core.errors import CheckreinError, NotFoundError, UnavailableError
from ...core.service import Service, operation
from ...core.workspace import Workspace
from ..cost.prices import PriceList
from ..queries.cost_text import outdated_sentence
from ..queries.listing_records import ListedTraces, Place, ScoreFilter, TraceBookmark
from ..queries.recent_records import RecentTasks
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
    ScoreBound,
    TaskOutcome,
    TaskStats,
    TracePage,
    TraceQuery,
)
from ..queries.related_records import RelatedTraces
from ..queries.release_records import ReleaseCount, ReleaseQuery, ReleaseTask
from ..rows import to_span
from ..scores import Score
from ..span import Span
from ..storage.disk import MIN_FREE_BYTES, explaining_os_errors, free_bytes, using_reserve
from ..storage.manifest import list_segments
from ..storage.media import restore_rows, restore_table
from ..traces.trace import Trace
from .maintenance import background_maintenance, maintenance_lock
from .remapping import remap, remap_or_schedule
from .storages import Storage, storage_of
from .writer import SpanWriter

if TYPE_CHECKING:
    import pyarrow as pa

    from ..queries.task_details import TaskDetails
    from ..storage.reader import SpanReader
    from ..storage.snapshot import Snapshot

T = TypeVar("T")

MAX_SQL_ROWS = 1_000_000

logger = logging.getLogger("checkrein")


@dataclass(frozen=True)
class AddedSpans:
    """The result of `Store.add_new`: the traces that gained a span, and the numbers of new and duplicate spans."""

    trace_ids: list[str]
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
    """Everything that is needed to build a `Trace`."""

    spans: list[Span]
    scores: list[Score]
    prices: PriceList


class Store(Service):
    """Queries over stored spans and scores, and their maintenance."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._maintenance = background_maintenance(workspace)
        self._has_warned = False

    @operation(split_argument="spans")
    def add_new(self, spans: list[Span]) -> AddedSpans:
        """Store those of `spans` that are not stored yet, and return how many were new and how many were duplicates.

        `checkrein import` uses this instead of `SpanWriter.append`, so that it can report the duplicates.
        """
        seen = self._reader.stored_ids({span.trace_id for span in spans})
        new = []
        for span in spans:
            if (span.trace_id, span.span_id) not in seen:
                seen.add((span.trace_id, span.span_id))
                new.append(span)
        SpanWriter(self.workspace).append(new)
        return AddedSpans(sorted({span.trace_id for span in new}), len(new), len(spans) - len(new))

    @operation("ingest", "read")
    def span_ids(self, trace_id: str) -> list[str]:
        """Return the ids of a trace's stored spans."""
        return [span_id for _, span_id in self._reader.stored_ids({trace_id})]

    @operation("ingest", "read")
    def prices(self) -> PriceList:
        """Return the prices that apply in the workspace."""
        return PriceList.of(self.workspace.settings)

    @operation("read")
    def trace(self, prefix: str) -> StoredTrace:
        """Return the one trace whose id starts with `prefix`."""
        rows = restore_rows(self._reader.rows_of(prefix), self._storage.media.load)
        scores = self._storage.scores.of([rows[0]["trace_id"]], {row.get("conversation") for row in rows})
        return StoredTrace([to_span(row) for row in rows], scores, self.prices())

    @operation("read")
    def traces(self, query: TraceQuery) -> TracePage:
        """Return a page of the matching traces."""
        from ..queries.traces import trace_page

        return self._with_snapshot(lambda snapshot: trace_page(snapshot, query))

    @operation("read")
    def sample(self, wanted: Filter, share: float) -> list[str]:
        """Return the trace ids of a random sample of the tasks that match `wanted` and have ended.

        `share` is the fraction to take. The ids are in random order. A hash of each id decides both the selection and
        the order, so they are repeatable.
        """
        from ..queries.traces import sampled_ids

        return self._with_snapshot(lambda snapshot: sampled_ids(snapshot, wanted, share))

    @operation("read")
    def conversations(self, query: TraceQuery) -> ConversationPage:
        """Return a page of the conversations that have at least one turn which matches the query's filter.

        Each conversation's totals cover all of its turns, including those that do not match.
        """
        from ..queries.conversations import conversation_page

        return self._with_snapshot(lambda snapshot: conversation_page(snapshot, query))

    @operation("read")
    def related(self, trace_id: str, turns: Filter | None) -> RelatedTraces:
        """Return the replays, forks and shadows of the trace `trace_id`, and the trace's position in its conversation.

        `turns` is a filter that selects that conversation's turns, as `turns_around` returns it. If it is None, no
        position is returned.
        """
        from ..queries.conversations import related_traces

        return self._with_snapshot(lambda snapshot: related_traces(snapshot, trace_id, turns))

    @operation("read")
    def cost(self, query: CostQuery) -> CostReport:
        """Return the cost report."""
        from ..queries.costs import Costs

        outdated = self._remap_or_schedule()
        report = self._reader.with_snapshot(self.prices(), lambda snapshot: Costs(snapshot, query).report())
        return replace(report, outdated_spans=outdated)

    @operation("read")
    def cost_groups(self, query: CostQuery) -> list[CostGroup]:
        """Return only the cost report's grouped rows, such as one row per model. This is faster than `cost`."""
        from ..queries.costs import Costs

        return self._with_snapshot(lambda snapshot: Costs(snapshot, query).groups())

    @operation("read")
    def failures(self, query: TraceQuery) -> FailurePage:
        """Return the failures in the matching traces, including traces that recovered. The query's order is ignored."""
        from ..queries.health import failure_page

        return self._with_snapshot(lambda snapshot: failure_page(snapshot, query))

    @operation("read")
    def time_range(self, wanted: Filter) -> tuple[int, int] | None:
        """Return the start times of the first and the last matching trace, or None if no trace matches."""
        from ..queries.health import time_range

        return self._with_snapshot(lambda snapshot: time_range(snapshot, wanted))

    @operation("read")
    def health(self, wanted: Filter) -> Health:
        """Return statistics of the matching tasks over time."""
        from ..queries.health import health

        outdated = self._remap_or_schedule()
        found = self._reader.with_snapshot(self.prices(), lambda snapshot: health(snapshot, wanted))
        return replace(found, outdated_spans=outdated)

    @operation("read")
    def by_version(self, wanted: Filter) -> dict[str, TaskStats]:
        """Return statistics of the matching tasks for each prompt version.

        A task that used several versions counts under each of them.
        """
        from ..queries.health import by_version

        return self._with_snapshot(lambda snapshot: by_version(snapshot, wanted))

    @operation("read")
    def outcomes(self, trace_ids: list[str]) -> list[TaskOutcome]:
        """Return the status, duration, cost and scores of each trace in `trace_ids`.

        A trace that has no stored span is left out.
        """
        from ..queries.traces import outcomes

        return self._with_snapshot(lambda snapshot: outcomes(snapshot, trace_ids))

    def traces_after(self, wanted: Filter, bookmark: TraceBookmark | None, limit: int) -> ListedTraces:
        """Return up to `limit` matching traces, newest first, continuing from the previous page's `bookmark`.

        This is not an `@operation`, because only the server calls it.
        """
        from ..queries.listings import traces_after

        return self._with_snapshot(lambda snapshot: traces_after(snapshot, wanted, bookmark, limit))

    def scores_after(self, wanted: ScoreFilter, last: Place | None, limit: int) -> list[Score]:
        """Return up to `limit` matching scores, oldest first, continuing after the score whose time and id are `last`.

        This is not an `@operation`, because only the server calls it.
        """
        from ..queries.listings import scores_after

        return scores_after(self._storage.scores, wanted, last, limit)

    def release_counts(self, query: ReleaseQuery) -> list[ReleaseCount]:
        """Count an agent's tasks by release, for a watch.

        This is not an `@operation`, because a watch always runs where the store is, and never calls it remotely.
        """
        from ..queries.releases import release_counts

        return self._with_snapshot(lambda snapshot: release_counts(snapshot, query))

    def release_tasks(self, query: ReleaseQuery, period_ns: int, limit: int) -> list[ReleaseTask]:
        """Return the tasks that a watch compares: one for each user of the baseline or the candidate release.

        `queries.releases.release_tasks` explains how a user's task is chosen.
        """
        from ..queries.releases import release_tasks

        return self._with_snapshot(lambda snapshot: release_tasks(snapshot, query, period_ns, limit))

    def ended_tasks(self, wanted: Filter) -> list[tuple[int, str]]:
        """Return `(start time, trace id)` for each matching task that has ended. `checkrein problems` uses this."""
        from ..queries.task_details import ended_tasks

        return self._with_snapshot(lambda snapshot: ended_tasks(snapshot, wanted))

    def task_details(self, trace_ids: list[str], since_ns: int) -> list[TaskDetails]:
        """Return what happened in each task in `trace_ids`: its input, answer, tool calls, failures and cost.

        `since_ns` lets the query skip older data, so it must be no later than the start of the earliest task.
        """
        from ..queries.task_details import task_details

        return self._with_snapshot(lambda snapshot: task_details(snapshot, trace_ids, since_ns))

    def score_outcomes(self, bound: ScoreBound) -> dict[str, bool]:
        """Test a condition on a score, such as `resolved >= 1`, and return the result for each trace, by trace id.

        The score's latest value is tested. Traces that do not have the score are left out.
        """
        from ..queries.filters import score_outcomes

        return self._with_snapshot(
            lambda snapshot: dict(snapshot.db.execute(score_outcomes(snapshot, bound)).fetchall())
        )

    @operation("read")
    def sql(self, query: str, first_rows: int | None = None) -> pa.Table:
        """Run a user's read-only query over the public views. `first_rows` limits the result."""
        import pyarrow as pa

        from ..queries.sql import run_sql

        run = functools.partial(run_sql, query=query, max_rows=MAX_SQL_ROWS, first_rows=first_rows)
        table = self._with_snapshot(run, alone=True)
        return pa.concat_tables(restore_table(table, functools.cache(self._storage.media.load)))

    @operation("read")
    def daily_sums(self) -> list[DailySum]:
        """Return the sums over all traces for /metrics. Traces whose root span may still arrive are left out."""
        from ..queries.health import daily_sums

        return self._with_snapshot(daily_sums)

    @operation("read")
    def export_pages(self, wanted: Filter, after: tuple[int, str]) -> list[ExportPage]:
        """Split the traces that match `wanted` into batches for an export, and return the next batches.

        Each batch is called a page. `after` says where to continue: pass `FIRST_PAGE` at first, and then the `end` of
        the last page received. An empty list means that there are no more pages.
        """
        from ..queries.export_pages import plan_pages

        return self._with_snapshot(lambda snapshot: plan_pages(snapshot, wanted, after))

    @operation("read")
    def export_content(self, page: ExportPage) -> ExportContent:
        """Return the spans and scores of `page`, which is a batch of traces from `export_pages`.

        In the spans, each image or other media item is only a reference to its digest. `Store.media` returns its data.
        """
        from ..queries.export_pages import page_content

        return self._with_snapshot(lambda snapshot: page_content(snapshot, page))

    @operation("read")
    def export_table(self, page: ExportPage, view: ExportView) -> pa.Table:
        """Return one batch of exported traces as a table.

        `page` is the batch, from `export_pages`. `view` is the name of an SQL view: "spans", "traces" or "scores". The
        result has the rows of that view that belong to the batch.

        In the rows, each image or other media item is only a reference to its digest. `Store.media` returns its data.
        """
        from ..queries.export_pages import page_table

        return self._with_snapshot(lambda snapshot: page_table(snapshot, page, view))

    @operation("read")
    def media(self, digest: str) -> str | None:
        """Return the base64 data of the image or other media item with this digest, or None if it is not stored.

        Exported spans refer to their media as `[base64:DIGEST]`.
        """
        if not re.fullmatch("[0-9a-f]{64}", digest):
            raise CheckreinError(f"{digest[:80]!r} is not a SHA-256 digest in hex.")
        return self._storage.media.load(digest)

    @operation("read")
    def uncompacted_spans(self) -> int:
        """Return how many spans await compaction, or remapping after an upgrade."""
        outdated = self._storage.outdated()
        return self._storage.backlog().spans + outdated.spans - outdated.uncompacted_spans

    @operation()
    def compact(self, one_step: bool = False) -> int:
        """Compact the uncompacted spans, remap the outdated ones, and return how many spans were processed.

        If `one_step` is true, stop after one batch of spans.
        """
        if not self._storage.exists():
            return 0
        with maintenance_lock(self.workspace), explaining_os_errors(self.workspace):
            finalized = self._storage.remap_step() if one_step else remap(self._storage)
            if not (one_step and finalized):
                finalized += self._storage.compact(one_step)
            self.catalog.release_free_pages()
        return finalized

    @operation()
    def prune(self, request: PruneRequest, dry_run: bool = False) -> PruneResult:
        """Delete the traces that `request` selects, with their scores, and return a summary of what was deleted.

        If `request.content_only` is true, only their message content is deleted. The method does not return until the
        bytes are gone from the disk. With `dry_run`, nothing is deleted, and the summary says what would be.
        """
        from . import pruning

        if request.users and dry_run:
            self._remap_or_schedule()
        is_preview = dry_run or not self._storage.exists()
        lock = nullcontext() if is_preview else maintenance_lock(self.workspace)
        with explaining_os_errors(self.workspace), lock, using_reserve(self.workspace):
            request = replace(request, trace_ids=[self._reader.whole_id(prefix) for prefix in request.trace_ids])
            if is_preview:
                return pruning.preview(self._storage, request)[0]
            pruned = pruning.prune(self.workspace, request)
            pruning.erase_remains(self.workspace)
        return pruned

    @operation()
    def start_maintenance(self) -> None:
        """Start compaction, remapping, retention or the verification of files in the background, if any is due."""
        self._maintenance.start_if_due(self._storage.backlog())
        self._maintenance.start_if_unchecked(list_segments(self.workspace))
        if self._storage.outdated().spans and self._storage.can_remap():
            self._maintenance.start_if_idle()

    def recent_tasks(self, wanted: Filter, limit: int) -> RecentTasks:
        """Return the latest `limit` matching tasks. It has no `@operation`, since only other services call it."""
        from ..queries.recent import recent_tasks

        return self._with_snapshot(lambda snapshot: recent_tasks(snapshot, wanted, limit))

    def check_health(self) -> None:
        """Raise UnavailableError if this process cannot store or read spans."""
        self._storage.check_health()
        if free_bytes(self.workspace) <= MIN_FREE_BYTES:
            raise UnavailableError("The workspace's disk is full. Free some space, for example with `checkrein prune`.")

    def free_memory(self) -> None:
        """Release this process's query caches. It has no `@operation`, since it concerns only the calling process."""
        self._storage.free_memory()

    def _with_snapshot(self, function: Callable[[Snapshot], T], *, alone: bool = False) -> T:
        if (outdated := self._remap_or_schedule()) and not self._has_warned:
            self._has_warned = True
            logger.warning(outdated_sentence(outdated))
        return self._reader.with_snapshot(self.prices(), function, alone=alone)

    def _remap_or_schedule(self) -> int:
        return remap_or_schedule(self.workspace, self._storage, self._maintenance)

    @property
    def _storage(self) -> Storage:
        return storage_of(self.workspace)

    @property
    def _reader(self) -> SpanReader:
        return self._storage.reader


def load_trace(prefix: str) -> Trace:
    """Return the stored trace whose id starts with `prefix`.

    Raises:
        NotFoundError: No trace matches.
        CheckreinError: Several traces match, or `prefix` is not hexadecimal.
    """
    stored = use(Store).trace(prefix)
    return Trace(stored.spans, stored.prices, stored.scores)


def find_trace(trace_id: str | None) -> Trace | None:
    """Return a stored trace, or None if `trace_id` is None or the trace is not stored."""
    try:
        return load_trace(trace_id) if trace_id else None
    except NotFoundError:
        return None


def start_due_maintenance() -> None:
    """Start any maintenance that is due. A server calls this on a timer, so that retention runs while it is idle."""
    use(Store).start_maintenance()
