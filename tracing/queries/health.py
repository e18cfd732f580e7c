"""Statistics over many tasks: by time, by version, by kind of failure, and the daily sums for /metrics."""

import itertools
import time
from collections import defaultdict
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

import pyarrow as pa

from ...core.times import parse_time_zone
from ..cost.rates import DAY_SECONDS
from ..span import STATUS_ERROR
from ..storage.snapshot import Snapshot
from .failure_origins import FAILURES
from .filters import is_task, latest_scores, task_duration, top_span_conditions
from .previews import PREVIEW_LENGTH
from .records import (
    BUCKET_SECONDS,
    LABEL_LENGTH,
    LABELS,
    STORED_SPANS,
    TOKEN_CLASSES,
    DailySum,
    FailureGroup,
    FailurePage,
    Filter,
    Health,
    ScoreMean,
    TaskStats,
    TimeSlot,
    TraceQuery,
    VersionChange,
)

MIN_SLOTS, MAX_SLOTS = 12, 60
TAKEOVER_TASKS = 30  # consecutive tasks on one version; an even split gives that once in a billion tasks
_MINUTE_NS = 60 * 10**9
_SLOT_MINUTES = (1, 5, 15, 60, 3 * 60, 6 * 60, 24 * 60, 7 * 24 * 60)

ROOT_WAIT_SECONDS = 300  # a trace's root span arrives last, and has the agent and version for its calls
_DAY = f"start_ns // {DAY_SECONDS * 10**9}"
_CALLS = f"""(
    SELECT * REPLACE (if(status_code = {STATUS_ERROR}, 'failed', 'completed') AS status), call AS what,
        greatest(end_ns - start_ns, 0) / 1e9 AS seconds
    FROM priced WHERE call IS NOT NULL AND trace_id NOT IN (FROM rootless)
)"""
_CALL_SUMS = {f"{name}_tokens": f"sum({name}_tokens)" for name in TOKEN_CLASSES} | {
    "cost": "fsum(cost_usd)",
    "unpriced": "if(what = 'model', count(*) FILTER (cost_source = 'unpriced'), NULL)",
    "inexact": "if(what = 'model', count(*) FILTER (cost_source = 'inexact'), NULL)",
}


def time_range(snapshot: Snapshot, wanted: Filter) -> tuple[int, int] | None:
    picked = top_span_conditions(snapshot, wanted)
    query = f"SELECT min(trace_start_ns) AS first, max(trace_start_ns) AS last FROM facts WHERE {picked.sql}"
    (found,) = snapshot.rows(query, picked.parameters)
    return None if found["first"] is None else (found["first"], found["last"])


def health(snapshot: Snapshot, wanted: Filter) -> Health:
    """Return statistics of the tasks that match `wanted`, in total and for each interval of a timeline.

    If `wanted` has a start time, the result also has statistics for the preceding period of the same length.
    """
    if wanted.since_ns is None:
        found = time_range(snapshot, wanted)
        until = (wanted.until_ns or (found[1] // _MINUTE_NS + 1) * _MINUTE_NS) if found else 0
        since, shift = min(found[0], until - MIN_SLOTS * _MINUTE_NS) if found else 0, 0
    else:
        since, until = max(wanted.since_ns, 0), time.time_ns() if wanted.until_ns is None else wanted.until_ns
        shift = until - since
    if until <= since:
        return Health(TaskStats(), None, [], [])
    _gather(snapshot, replace(wanted, since_ns=since - shift, until_ns=until) if shift else wanted)
    edges = _edges(since, until, wanted.time_zone)
    starts = [edge - shift for edge in edges[:-1]] * bool(shift) + edges[:-1]
    snapshot.db.register("slots", pa.table({"slot_ns": pa.array(starts, pa.int64())}))
    periods = _task_stats(snapshot, f"SELECT *, start_ns >= {since} AS grouped FROM tasks")
    slots = _task_stats(snapshot, "SELECT *, slot_ns AS grouped FROM tasks ASOF JOIN slots ON start_ns >= slot_ns")
    return Health(
        now=periods[True],
        before=periods[False] if shift else None,
        slots=[
            TimeSlot(start, end, slots[start], slots[start - shift] if shift else TaskStats())
            for start, end in itertools.pairwise(edges)
        ],
        changes=_changes(snapshot, since),
    )


def by_version(snapshot: Snapshot, wanted: Filter) -> dict[str, TaskStats]:
    _gather(snapshot, wanted)
    used = "SELECT DISTINCT trace_id, version AS grouped FROM facts WHERE version IS NOT NULL"
    snapshot.db.execute(f"CREATE TEMP TABLE uses AS FROM tasks JOIN ({used}) USING (trace_id)")
    return dict(_task_stats(snapshot, "FROM uses"))


def _gather(snapshot: Snapshot, wanted: Filter) -> None:
    """Create the tables `tasks`, with one row per task, and `task_scores`, so that the spans are read only once."""
    picked = top_span_conditions(snapshot, wanted)
    snapshot.create_sum_views()
    snapshot.db.execute(
        f"""
        CREATE TEMP TABLE tasks AS FROM (
            SELECT trace_id, purpose, conversation, version, status, trace_start_ns AS start_ns,
                if(status IN ('suspended', 'incomplete'), NULL, {task_duration(snapshot)} / 1e6) AS ms
            FROM facts WHERE {picked.sql}
        ) LEFT JOIN (
            SELECT trace_id, purpose, sum(cost_usd) AS usd, sum(if(cost_source = 'unpriced', calls, 0)) AS unpriced,
                bool_or(usage_estimated) AS estimated, bool_or(cost_source = 'simulated') AS simulated,
                bool_or(cost_source = 'inexact') AS inexact
            FROM priced_sums WHERE call IS NOT NULL AND start_ns >= ? GROUP BY ALL
        ) USING (trace_id, purpose)
        """,
        [*picked.parameters, wanted.since_ns or 0],
    )
    snapshot.db.execute(f"CREATE TEMP TABLE task_scores AS {latest_scores(snapshot, 'tasks')}")


def _task_stats(snapshot: Snapshot, tasks: str) -> defaultdict[Any, TaskStats]:
    """Return statistics for groups of tasks, as a dict by group.

    `tasks` is an SQL query for the tasks. It must have a column named `grouped`, whose value is the task's group.
    """
    scores: dict[Any, dict[str, ScoreMean]] = defaultdict(dict)
    graded = snapshot.scores.graded_names()
    for row in snapshot.rows(f"""
        SELECT grouped, name, favg(value) AS mean, count(*) AS tasks
        FROM ({tasks}) JOIN task_scores USING (trace_id) GROUP BY ALL ORDER BY tasks DESC, name
    """):
        scores[row["grouped"]][row["name"]] = ScoreMean(row["mean"], row["tasks"], row["name"] not in graded)
    figures: defaultdict[Any, TaskStats] = defaultdict(TaskStats)
    for row in snapshot.rows(f"""
        SELECT grouped, count(*) AS tasks, count(ms) AS finished,
            count(*) FILTER (status = 'failed') AS failed, count(*) FILTER (status = 'stopped') AS stopped,
            median(ms) AS p50_ms, quantile_cont(ms, 0.95) AS p95_ms, round(fsum(usd), 12) AS cost_usd,
            round(favg(usd) FILTER (coalesce(unpriced, 0) = 0), 12) AS per_task_usd,
            coalesce(sum(unpriced), 0)::BIGINT AS unpriced_calls,
            bool_or(estimated) IS TRUE AS estimated, bool_or(simulated) IS TRUE AS simulated,
            bool_or(inexact) IS TRUE AS inexact
        FROM ({tasks}) GROUP BY grouped
    """):
        group = row.pop("grouped")
        figures[group] = TaskStats(**row, scores=scores[group])
    return figures


def _changes(snapshot: Snapshot, since: int) -> list[VersionChange]:
    """Return the times, from `since` on, at which a prompt's version changed.

    During a canary two versions alternate, so not every switch counts. Two events count as a change:

    - A version serves its first task, among those in the table `tasks`.
    - A version takes over from another, by serving `TAKEOVER_TASKS` consecutive tasks.
    """
    streaks = snapshot.rows(f"""
        SELECT version, min(start_ns) AS start_ns, count(*) >= {TAKEOVER_TASKS} AS long, min(nth) = 1 AS first FROM (
            SELECT version, start_ns, row_number() OVER (PARTITION BY version ORDER BY start_ns, trace_id) AS nth,
                row_number() OVER (PARTITION BY split_part(version, '@', 1) ORDER BY start_ns, trace_id) - nth AS streak
            FROM tasks WHERE version IS NOT NULL
        ) GROUP BY version, streak HAVING long OR first ORDER BY start_ns, version
    """)
    serving: dict[str, str] = {}
    changes = []
    for streak in streaks:
        version, name = streak["version"], streak["version"].partition("@")[0]
        if serving.setdefault(name, version) != version and streak["start_ns"] >= since:
            changes.append(VersionChange(streak["start_ns"], version, streak["first"]))
        serving[name] = version if streak["long"] else serving[name]
    return changes


def _edges(since: int, until: int, time_zone: str) -> list[int]:
    """Return the boundaries of the timeline's intervals, in nanoseconds, from `since` to `until`.

    The boundaries in between are aligned to the clock in `time_zone`, for example to whole hours.
    """
    least = (until - since) / _MINUTE_NS / MAX_SLOTS
    week = _SLOT_MINUTES[-1]
    minutes = next((size for size in _SLOT_MINUTES if size >= least), (least // week + 1) * week)
    start = datetime.fromtimestamp(since // 10**9, parse_time_zone(time_zone))
    midnight = start.replace(hour=0, minute=0, second=0, fold=0)
    if minutes <= 60:  # counted in elapsed time, so that an hour that the clocks repeat has its own intervals
        midnight = midnight.astimezone(UTC)
    rounds = (int((midnight + timedelta(minutes=minutes * n)).timestamp()) * 10**9 for n in itertools.count())
    inner = {edge for edge in itertools.takewhile(lambda edge: edge < until, rounds) if edge > since}
    return [since, *sorted(inner), until]


def failure_page(snapshot: Snapshot, query: TraceQuery) -> FailurePage:
    """Return a page of failures, grouped by their kind and by the step or tool in which they began."""
    picked = top_span_conditions(snapshot, query.filter)
    latest = "(start_ns, trace_id, span_id)"
    snapshot.db.execute(
        f"""
        CREATE TEMP TABLE failure_groups AS
        SELECT failure, any_value(kind) AS kind, any_value(step) AS step, max(call) AS call, count(*) AS spans,
            count(DISTINCT trace_id) AS traces,
            count(DISTINCT trace_id) FILTER (status IN ('failed', 'stopped')) AS fatal_traces,
            max(start_ns) AS last_ns, left(arg_max_null(message, {latest}), {PREVIEW_LENGTH}) AS message,
            arg_max(trace_id, {latest}) AS latest_trace, arg_max(span_id, {latest}) AS span_id
        FROM ({FAILURES}) JOIN (SELECT trace_id, status FROM facts WHERE {picked.sql}) USING (trace_id)
        GROUP BY failure
        """,
        picked.parameters,
    )
    rows = snapshot.rows(
        "SELECT * RENAME (latest_trace AS trace_id) FROM failure_groups "
        "ORDER BY traces DESC, spans DESC, failure LIMIT ? OFFSET ?",
        [max(query.limit, 0), max(query.offset, 0)],
    )
    (counted,) = snapshot.rows("SELECT count(*) AS total FROM failure_groups")
    return FailurePage([FailureGroup(**row) for row in rows], counted["total"])


def daily_sums(snapshot: Snapshot) -> list[DailySum]:
    """Return the sums for /metrics.

    Tasks, model calls and tool calls each have a count by status, a count by duration bucket (`_bucket`) and a total
    duration (`_seconds`). Calls also have tokens and costs.
    """
    recent = time.time_ns() - ROOT_WAIT_SECONDS * 10**9
    rootless = f"is_top AND parent_id IS NOT NULL AND trace_end_ns BETWEEN {recent} AND {snapshot.present_ns}"
    snapshot.db.execute(f"CREATE TEMP TABLE rootless AS SELECT trace_id FROM facts WHERE {rootless}")
    tasks = f"""(
        SELECT agent, version, NULL::VARCHAR AS model, purpose, 'task' AS what, trace_start_ns AS start_ns, status,
            {task_duration(snapshot)} / 1e9 AS seconds
        FROM facts WHERE is_top AND {is_task(snapshot)} AND status NOT IN ('incomplete', 'suspended')
            AND trace_id NOT IN (FROM rootless)
    )"""
    days = snapshot.db.execute(f"SELECT {_DAY}, count(*) FROM facts GROUP BY 1").fetchall()
    spans = [DailySum(STORED_SPANS, day, (), "", count) for day, count in days]
    return [*_summed(snapshot, tasks, {}), *_summed(snapshot, _CALLS, _CALL_SUMS), *spans]


def _summed(snapshot: Snapshot, rows: str, sums: dict[str, str]) -> list[DailySum]:
    labels = ", ".join(f"left(coalesce({name}, ''), {LABEL_LENGTH})" for name in LABELS)
    bucket = " + ".join(f"(seconds > {bound})::INTEGER" for bound in BUCKET_SECONDS)
    groups = snapshot.db.execute(f"""
        SELECT what, {_DAY}, [{labels}], status, {bucket},
            {", ".join(["count(*)", "fsum(seconds)", *sums.values()])}
        FROM {rows} WHERE start_ns < {snapshot.present_ns} GROUP BY 1, 2, 3, 4, 5
    """).fetchall()
    return [
        DailySum(figure, day, tuple(values), detail, value)
        for what, day, values, status, number, count, seconds, *summed in groups
        for figure, detail, value in (
            (what, status, count),
            (f"{what}_bucket", str(number), count),
            (f"{what}_seconds", "", seconds),
            *((name, "", value) for name, value in zip(sums, summed, strict=True)),
        )
        if value is not None
    ]
