"""The tallies behind /metrics."""

import time

from ..prices import DAY_SECONDS
from ..span import STATUS_ERROR
from ..tally import BUCKET_SECONDS, LABEL_LENGTH, LABELS, STORED_SPANS, TOKEN_CLASSES, DailySum
from .snapshot import Snapshot
from .task_traces import is_task, task_duration

ROOT_WAIT_SECONDS = 300  # a trace's root comes last, and names the agent and the version of its calls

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


def daily_sums(snapshot: Snapshot) -> list[DailySum]:
    """For each of task, model and tool: `task` by status, `task_bucket` and `task_seconds`. Then the sums of calls."""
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
