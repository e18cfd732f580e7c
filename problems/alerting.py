"""Deciding which problems of recent production tasks raise an alert.

A problem raises one alert when it is new, and one each time that it returns after a fix. The column `known_ns` of the
`problems` table marks the problems that need no further alert. Listing problems, as with `checkrein problems`, does not
set that column. So a problem that someone has already listed still raises its alert.
"""

import sqlite3
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..core.display import plural
from ..core.jsontext import from_json
from ..core.settings import AlertSettings
from ..core.times import format_timestamp, parse_time_zone
from ..core.workspace import Workspace
from ..rollouts.alerts import Alert, open_alert
from ..tracing import names
from ..tracing.queries.records import Filter, ScoreBound, TraceQuery
from ..tracing.store import Store
from .alert_state import HOUR_NS, WINDOW_NS, alert_key
from .features import CAUSES, Feature
from .grouping import SAME, FindingGroup, group_findings
from .patterns import ScoreTests
from .scan import Indices, Scan

MAX_TASKS = 5_000  # that one search reads
HISTORY_NS, MAX_HISTORY_TASKS = 7 * WINDOW_NS, 20_000  # what the first search reads, to learn which problems are old
MIN_TASKS = 3  # of a new problem
MAX_PER_HOUR = 5  # a new problem waits while this many problems have raised an alert in the last hour
MAX_FIXED_PATTERNS = 20  # the latest fixed problems that a score defines; each is tested by itself
RETURN_Q_VALUE = 0.01  # stricter than a list's, because the test is repeated at every search


@dataclass(frozen=True)
class _Sighting:
    """The tasks of a scan that have one problem."""

    scan: Scan
    feature: Feature
    tasks: Indices

    @property
    def id(self) -> str:
        return self.feature.problem_id(self.scan.bad)

    @property
    def last_ns(self) -> int:
        return int(self.scan.starts[self.tasks[-1]])

    def after(self, time_ns: int) -> "_Sighting":
        return replace(self, tasks=self.tasks[self.scan.starts[self.tasks] > time_ns])


def raise_alerts(workspace: Workspace, began_ns: int) -> None:
    """Open an alert for each problem that is new, or that has returned after it was marked as fixed.

    `began_ns` is used only in a workspace's first search. Problems that already existed before that time are recorded
    as known, and raise no alert.
    """
    settings, now_ns = workspace.settings.alerts, time.time_ns()
    with workspace.catalog.read() as db:
        is_first = db.execute("SELECT 1 FROM problem_search").fetchone() is None
        patterns = db.execute(
            "SELECT * FROM problems WHERE state = 'fixed' AND bad IS NOT NULL AND decided_ns > coalesce(known_ns, 0) "
            "ORDER BY decided_ns DESC LIMIT ?",
            (MAX_FIXED_PATTERNS,),
        ).fetchall()
    old = _old_problems(workspace, began_ns) if is_first else []
    scan = _scan(workspace, Filter(now_ns - WINDOW_NS), MAX_TASKS)
    groups = [group for group in group_findings(scan, {}) if len(group.tasks) >= MIN_TASKS]
    if is_first:
        groups = [group for group in groups if scan.starts[group.tasks[-1]] >= began_ns]
    sightings = _faults(scan) + list(_patterns_after_fixes(workspace, patterns, now_ns))
    with workspace.catalog.write() as db:
        _mark_known(db, old, now_ns)
        _alert_on_returns(db, sightings, now_ns, settings)
        waiting = _alert_on_new(db, scan, groups, now_ns, settings)
        seen = [(each.last_ns, each.id) for each in sightings]
        db.executemany("UPDATE problems SET seen_ns = ? WHERE id = ?", seen)
        db.execute("INSERT OR REPLACE INTO problem_search VALUES (1, ?)", (waiting,))


def _scan(workspace: Workspace, period: Filter, limit: int, bad: ScoreBound | None = None) -> Scan:
    """Read the latest `limit` production tasks in `period`.

    Only tasks of the agents, environment and release that the `[alerts]` settings name are read.
    """
    settings, store = workspace.settings.alerts, Store(workspace)
    chosen: dict[str, list[str | None]] = {"purpose": [names.PRODUCTION], "agent": [*settings.agents]}
    chosen |= {"env": [settings.env], "release": [settings.release]}
    wanted = replace(period, where={key: values for key, values in chosen.items() if any(values)})
    for earliest in store.traces(TraceQuery(wanted, limit=1, offset=limit - 1)).traces:
        wanted = replace(wanted, since_ns=earliest.start_ns)
    return Scan(store, wanted, bad)


def _faults(scan: Scan) -> list[_Sighting]:
    found = (_Sighting(scan, feature, scan.problem_tasks(feature)) for feature in scan.features() if feature.is_fault)
    return [each for each in found if len(each.tasks)]


def _old_problems(workspace: Workspace, began_ns: int) -> list[str]:
    scan = _scan(workspace, Filter(began_ns - HISTORY_NS, began_ns), MAX_HISTORY_TASKS)
    return [each.id for each in _faults(scan) if len(each.tasks) >= MIN_TASKS]


def _patterns_after_fixes(workspace: Workspace, rows: list[sqlite3.Row], now_ns: int) -> Iterator[_Sighting]:
    """Yield the fixed problems in `rows` that have come back.

    Each of these problems is a feature that was associated with a bad score. It has come back if that association is
    significant again among the tasks that began after the fix.
    """
    for bad in {row["bad"] for row in rows}:
        scan = _scan(workspace, Filter(now_ns - WINDOW_NS), MAX_TASKS, from_json(ScoreBound, bad))
        for row in (row for row in rows if row["bad"] == bad):
            for feature, q_value in ScoreTests(scan, scan.starts > row["decided_ns"]).discoveries().items():
                if q_value <= RETURN_Q_VALUE and feature.problem_id(scan.bad) == row["id"]:
                    yield _Sighting(scan, feature, scan.problem_tasks(feature))


def _alert_on_returns(db: sqlite3.Connection, sightings: list[_Sighting], now_ns: int, settings: AlertSettings) -> None:
    query = "SELECT id, decided_ns FROM problems WHERE state = 'fixed' AND decided_ns > coalesce(known_ns, 0)"
    fixed_at: dict[str, int] = dict(map(tuple, db.execute(query)))
    for sighting in sightings:
        if (fixed_ns := fixed_at.get(sighting.id)) and sighting.last_ns > fixed_ns:
            _open(db, "The fixed problem {} has returned", sighting.after(fixed_ns), now_ns, settings)


def _alert_on_new(
    db: sqlite3.Connection, scan: Scan, groups: list[FindingGroup], now_ns: int, settings: AlertSettings
) -> int:
    """Open alerts for the new problems, largest first. Return how many must wait because of the hourly limit."""
    recent = "SELECT count(*) FROM alerts WHERE kind = 'problem' AND opened_ns > ?"
    allowed, waiting = MAX_PER_HOUR - db.execute(recent, (now_ns - HOUR_NS,)).fetchone()[0], 0
    known = "SELECT 1 FROM problems WHERE id = ? AND (known_ns IS NOT NULL OR decided_ns IS NOT NULL)"
    for group in groups:
        sighting = _Sighting(scan, group.lead, group.tasks)
        if db.execute(known, (sighting.id,)).fetchone() is None:
            if allowed <= 0:
                waiting += 1
                continue
            allowed -= 1
            _open(db, "New problem {}", sighting, now_ns, settings)
        _mark_known(db, _other_ids(scan, group), now_ns)
    return waiting


def _other_ids(scan: Scan, group: FindingGroup) -> list[str]:
    """Return the other ids under which a later search might report the problem `group`.

    A problem's id comes from the one finding that defines it. If the same tasks also share another error or loop, a
    later search may let that one define the problem. The caller marks these ids as known, so that the problem does not
    raise a second alert.
    """
    return [
        feature.problem_id(None)
        for feature in group.others
        if feature.kind in CAUSES and np.isin(scan.having(feature), group.tasks).mean() >= SAME
    ]


def _mark_known(db: sqlite3.Connection, problem_ids: list[str], now_ns: int) -> None:
    """Record that these problems are already known, so that they raise no alert as new problems.

    A problem that was marked as fixed still raises an alert if it returns.
    """
    db.executemany(
        "INSERT INTO problems (id, found_ns, known_ns) VALUES (?, ?, ?) "
        "ON CONFLICT (id) DO UPDATE SET known_ns = excluded.known_ns WHERE known_ns IS NULL AND state = 'open'",
        [(problem_id, now_ns, now_ns) for problem_id in problem_ids],
    )


def _open(db: sqlite3.Connection, opening: str, sighting: _Sighting, now_ns: int, settings: AlertSettings) -> None:
    scan, tasks = sighting.scan, sighting.tasks
    since = format_timestamp(int(scan.starts[tasks[0]]), parse_time_zone("UTC"))
    text = (
        f"{opening.format(sighting.id)}: {sighting.feature.title(scan.bad)}. It was seen in "
        f"{plural(len(tasks), 'task')} since {since} UTC. Run: checkrein traces --problem {sighting.id} --since 24h"
    )
    alert = Alert(alert_key(sighting.id), "problem", names.PRODUCTION, "open", text, now_ns)
    open_alert(db, alert, settings, source=scan.trace_ids[tasks[-1]])
    db.execute(
        "INSERT INTO problems (id, found_ns, known_ns) VALUES (?, ?, ?) "
        "ON CONFLICT (id) DO UPDATE SET known_ns = excluded.known_ns",
        (sighting.id, now_ns, now_ns),
    )
