"""Resolving problems' alerts, and checking for alerts that are waiting.

These functions need only the catalog. They are kept apart from `alerting.py` so that the server can call them without
loading NumPy.
"""

import time

from ..core.workspace import Workspace
from ..rollouts.alerts import resolve_alert

HOUR_NS = 3_600 * 10**9
WINDOW_NS = 24 * HOUR_NS  # how far back a search for alerts reads


def alert_key(problem_id: str) -> str:
    return f"problem {problem_id}"


def resolve_stale_alerts(workspace: Workspace) -> None:
    """Resolve the alert of each problem that has not occurred in the last 24 hours.

    If alerts for problems are turned off, resolve all of them, and forget that any search has run. When alerts are
    turned on again, the next search then counts as the first, and raises no alerts for old problems.
    """
    settings, now_ns = workspace.settings.alerts, time.time_ns()
    query = """
        SELECT problems.id FROM alerts JOIN problems ON problems.id = substr(key, length('problem ') + 1)
        WHERE kind = 'problem' AND alerts.state = 'open' AND (seen_ns < ? OR NOT ?)
    """
    with workspace.catalog.read() as db:
        stale = db.execute(query, (now_ns - WINDOW_NS, settings.problems)).fetchall()
        forgets = not settings.problems and db.execute("SELECT 1 FROM problem_search").fetchone()
    if stale or forgets:
        with workspace.catalog.write() as db:
            for (problem_id,) in stale:
                resolve_alert(db, alert_key(problem_id), now_ns, settings)
            if forgets:
                db.execute("DELETE FROM problem_search")


def has_waiting_alerts(workspace: Workspace) -> bool:
    """Return whether the last search postponed a new problem's alert, because of the hourly limit on alerts."""
    with workspace.catalog.read() as db:
        return db.execute("SELECT 1 FROM problem_search WHERE waiting").fetchone() is not None
