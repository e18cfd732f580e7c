"""The watchdog, which recovers hosted tasks whose worker died or got stuck, and deletes expired tasks.

Each of its repairs can safely be interrupted and repeated.
"""

import contextlib
import logging
import sqlite3
import time
from typing import Literal

from ...core.backend import use
from ...core.display import plural
from ...core.errors import ConflictError
from ...core.jsontext import from_json
from ...core.service import Service
from ...core.workspace import Workspace
from ..durable import control
from ..durable.journal import LEASE_SECONDS
from ..durable.records import STOPPED, LeaseHolder, is_dead
from . import rows

Cause = Literal["dead", "stuck"]

DELETED_AT_A_TIME = 1_000

logger = logging.getLogger("checkrein")


class Watchdog(Service):
    """Periodically checks the task queue, to recover tasks whose worker died or got stuck and delete expired ones.

    It runs on the host that has the workspace, so none of its methods is exposed over HTTP with `@operation`.
    """

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._started_ns = time.time_ns()  # workers could not report before this, while the server was down
        self._seen_stopping: set[str] = set()

    def check(self) -> None:
        """Check the queue once, and repair it.

        Recover the tasks whose worker died or got stuck, and requeue suspended tasks whose questions have been
        answered. End the tasks that were told to stop. Delete expired tasks, and the records of workers that are long
        gone.
        """
        with self.catalog.read() as db:
            has_work = self._lost_tasks(db) or rows.answered(db) or _gone_workers(db) or self._expired(db)
        if has_work:
            with self.catalog.write() as db:
                for task, cause in self._lost_tasks(db):
                    self._reclaim(db, task, cause)
                rows.queue_answered(db)
                db.executemany("DELETE FROM workers WHERE id = ?", _gone_workers(db))
                db.executemany("DELETE FROM tasks WHERE trace_id = ?", self._expired(db))
        self._end_stopped()

    def _lost_tasks(self, db: sqlite3.Connection) -> list[tuple[sqlite3.Row, Cause]]:
        """Return `(task, cause)` for each running task that needs recovery.

        The cause is "dead" if the task's worker has died, and "stuck" if the task has made no progress for too long.
        """
        now, stuck_ns = time.time_ns(), self.workspace.settings.hosting.stuck_seconds * 1e9
        found: list[tuple[sqlite3.Row, Cause]] = []
        for task in db.execute(
            "SELECT trace_id, h.agent, durable, losses, steps, holder, lease_ns, updated_ns, changed_ns "
            "FROM hosted h CROSS JOIN tasks t USING (trace_id) WHERE h.status = 'running' AND t.status = 'running'"
        ):
            has_lapsed = now > max(task["lease_ns"], self._started_ns + LEASE_SECONDS * 10**9)
            if has_lapsed or is_dead(from_json(LeaseHolder, task["holder"])):
                found.append((task, "dead"))
            elif now > max(task["updated_ns"], task["changed_ns"], self._started_ns) + stuck_ns:
                found.append((task, "stuck"))
        return found

    def _reclaim(self, db: sqlite3.Connection, task: sqlite3.Row, cause: Cause) -> None:
        """Requeue a task whose worker died or got stuck, or give up on the task after too many attempts.

        The count of attempts restarts if the task has journaled new steps since it last lost a worker. A task that
        makes progress is unlikely to be what crashes its workers.
        """
        trace_id, limits = task["trace_id"], self.workspace.settings.hosting
        (steps,) = db.execute("SELECT count(*) FROM journal WHERE trace_id = ?", (trace_id,)).fetchone()
        losses = 1 if steps > task["steps"] else task["losses"] + 1
        db.execute("UPDATE hosted SET losses = ?, steps = ? WHERE trace_id = ?", (losses, steps, trace_id))
        rows.count(db, task["agent"], cause)
        reason = "Its worker died." if cause == "dead" else f"It made no progress for {limits.stuck_seconds:g} seconds."
        if losses < limits.attempts or not task["durable"]:
            rows.requeue_or_suspend(db, trace_id, reason)
        else:
            reason += f" It was given up after {plural(losses, 'attempt')} without progress."
            rows.move(db, trace_id, "interrupted", reason)
            db.execute("UPDATE tasks SET signal = 'stop' WHERE trace_id = ?", (trace_id,))
            rows.count(db, task["agent"], "given up")
        logger.warning(reason, extra={"trace_id": trace_id, "agent": task["agent"]})

    def _end_stopped(self) -> None:
        """End the tasks that `_reclaim` gave up on, and those that a person stopped but no worker has ended."""
        with self.catalog.read() as db:
            found = db.execute(
                "SELECT trace_id, t.status, t.reason FROM tasks t INDEXED BY tasks_to_stop "
                "CROSS JOIN hosted h USING (trace_id) "
                "WHERE signal = 'stop' AND call IS NOT NULL AND (t.status <> 'running' OR h.status <> 'running')"
            ).fetchall()
        seen_before, self._seen_stopping = self._seen_stopping, {row["trace_id"] for row in found}
        for trace_id, status, reason in found:
            with contextlib.suppress(ConflictError):
                if status == "interrupted":
                    control.end(trace_id, "failed", reason)
                elif trace_id in seen_before:  # wait for a second check: whoever stopped it may be ending it now
                    control.end(trace_id, "stopped", STOPPED)

    def _expired(self, db: sqlite3.Connection) -> list[sqlite3.Row]:
        """Return a batch of the tasks that ended more than `keep_days` ago, and so can be deleted.

        A task that is part of a conversation is not returned until all the tasks of that conversation have expired.
        """
        query = """
            SELECT trace_id FROM hosted h INDEXED BY hosted_by_age
            WHERE changed_ns < :old AND status IN ('completed', 'stopped', 'failed') AND NOT EXISTS (
                SELECT 1 FROM hosted o WHERE o.conversation = h.conversation AND o.agent = h.agent
                AND (o.changed_ns >= :old OR o.status IN ('queued', 'running', 'suspended'))
            ) LIMIT :most
        """
        old = time.time_ns() - self.workspace.settings.hosting.keep_days * 86_400e9
        return db.execute(query, {"old": old, "most": DELETED_AT_A_TIME}).fetchall()


def _gone_workers(db: sqlite3.Connection) -> list[tuple[str]]:
    cutoff = time.time_ns() - 86_400 * 10**9  # keep a silent worker for a day, as it may resend its last report
    return [
        (each["id"],)
        for each in db.execute("SELECT * FROM workers")
        if each["seen_ns"] < cutoff or is_dead(from_json(LeaseHolder, each["holder"]))
    ]


def run_watchdog() -> None:
    """Run one check. The server calls this on a timer."""
    use(Watchdog).check()
