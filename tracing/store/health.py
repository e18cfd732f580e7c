"""How tasks fared, by time and by version. Spans are read once, into a row a task, and the rest works on those."""

import itertools
import time
from collections import defaultdict
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

import pyarrow as pa

from ...core.times import zone_named
from ..health import Health, ScoreMean, TaskStats, TimeSlot, VersionChange
from ..queries import Filter
from .filters import latest_scores, top_span_conditions
from .snapshot import Snapshot
from .task_traces import task_duration

MIN_SLOTS, MAX_SLOTS = 12, 60
TAKEOVER_TASKS = 30  # in a row on one version, which an even split gives once in a billion tasks
_MINUTE_NS = 60 * 10**9
_SLOT_MINUTES = (1, 5, 15, 60, 3 * 60, 6 * 60, 24 * 60, 7 * 24 * 60)


def time_range(snapshot: Snapshot, wanted: Filter) -> tuple[int, int] | None:
    picked = top_span_conditions(snapshot, wanted)
    query = f"SELECT min(trace_start_ns) AS first, max(trace_start_ns) AS last FROM facts WHERE {picked.sql}"
    (found,) = snapshot.rows(query, picked.parameters)
    return None if found["first"] is None else (found["first"], found["last"])


def health(snapshot: Snapshot, wanted: Filter) -> Health:
    if wanted.since_ns is None:
        found = time_range(snapshot, wanted)
        until = (found[1] // _MINUTE_NS + 1) * _MINUTE_NS if found else 0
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
    periods = _figures(snapshot, f"SELECT *, start_ns >= {since} AS grouped FROM tasks")
    slots = _figures(snapshot, "SELECT *, slot_ns AS grouped FROM tasks ASOF JOIN slots ON start_ns >= slot_ns")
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
    return dict(_figures(snapshot, "FROM uses"))


def _gather(snapshot: Snapshot, wanted: Filter) -> None:
    picked = top_span_conditions(snapshot, wanted)
    snapshot.sum_up()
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


def _figures(snapshot: Snapshot, tasks: str) -> defaultdict[Any, TaskStats]:
    """For each value of `grouped`, a column that the query `tasks` adds to the table."""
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
    """A canary mixes two versions, so a change is a version's first task, or a long streak after another's."""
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
    """Where slots begin and end: at round times on the viewer's clock, but for the first edge and the last."""
    least = (until - since) / _MINUTE_NS / MAX_SLOTS
    week = _SLOT_MINUTES[-1]
    minutes = next((size for size in _SLOT_MINUTES if size >= least), (least // week + 1) * week)
    start = datetime.fromtimestamp(since // 10**9, zone_named(time_zone))
    midnight = start.replace(hour=0, minute=0, second=0, fold=0)
    rounds = (int((midnight + timedelta(minutes=minutes * n)).timestamp()) * 10**9 for n in itertools.count())
    inner = {edge for edge in itertools.takewhile(lambda edge: edge < until, rounds) if edge > since}
    return [since, *sorted(inner), until]
