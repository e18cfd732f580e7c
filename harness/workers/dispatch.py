"""`Dispatcher`, the side of the task queue that workers talk to.

In one call, a worker reports all that has happened since its last call, and receives more tasks.
"""

import bisect
import dataclasses
import json
import sqlite3
import time
from dataclasses import dataclass

from ...core.errors import CheckreinError
from ...core.jsontext import parse_or_keep, replace_surrogates, to_json
from ...core.service import Service, operation
from ..durable import tables
from ..durable.journal import LEASE_SECONDS, end_lease, erase_ended_journals, held, lease
from ..durable.records import LeaseHolder, LeaseRelease, SavedTask
from ..task import TaskCall
from . import rows
from .records import EVENTS

WAIT_BUCKET_SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)


@dataclass(frozen=True)
class LoadedTarget:
    """A target that a worker has loaded and can run."""

    agent: str  # the agent's name in traces
    durable: bool


@dataclass(frozen=True)
class RunEvent:
    """An event from a running task: streamed text, or a finished step."""

    trace_id: str
    token: str
    kind: str
    data: str
    path: str | None = None


@dataclass(frozen=True)
class RunEnding:
    """How a worker's run of a task ended. `output` and `messages` are JSON."""

    release: LeaseRelease
    has_asked: bool = False  # the run was suspended to ask a person
    output: str | None = None
    messages: str | None = None
    cost_usd: float | None = None


@dataclass(frozen=True)
class WorkerReport:
    """Everything that has happened in a worker since its last report.

    Each report has a new secret token in `holder`. The tasks that are assigned in response get it as their lease token.
    If a report is sent twice, the second copy changes nothing.
    """

    holder: LeaseHolder
    targets: dict[str, LoadedTarget]  # by the target's name
    free_slots: int
    running: dict[str, str]  # each task's token by its id
    events: list[RunEvent]
    endings: list[RunEnding]


@dataclass(frozen=True)
class WorkerAssignments:
    """The response to a worker's report."""

    start: list[tuple[str, SavedTask]]  # tasks to start, each with its target's name
    drop: list[str]  # tasks to cancel, since this worker has lost them


class Dispatcher(Service):
    """The service that assigns queued tasks to workers."""

    @operation("work", also="ingest")
    def exchange(self, report: WorkerReport) -> WorkerAssignments:
        """Store the events and finished runs in a worker's report, and assign the worker tasks up to its capacity."""
        _validate(report)
        with self.catalog.read() as db:  # so that an idle worker causes no write
            if not (report.events or report.endings or _needs_heartbeat(db, report) or self._next_task(db, report)):
                return _assignments(db, report)
        with self.catalog.write() as db:
            last = db.execute("SELECT holder FROM workers WHERE id = ?", (_worker_id(report.holder),)).fetchone()
            if not last or last["holder"] != to_json(report.holder):
                row = (_worker_id(report.holder), to_json(report.holder), to_json(list(report.targets)), time.time_ns())
                db.execute("INSERT OR REPLACE INTO workers VALUES (?, ?, ?, ?)", row)
                _store_events(db, report.events)
                for ending in report.endings:
                    _record_ending(db, ending)
                for _ in range(report.free_slots):
                    if not (task := self._next_task(db, report)):
                        break
                    _assign(db, task, report)
            assignments = _assignments(db, report)
        if report.endings:
            erase_ended_journals(self.workspace)
        return assignments

    def _next_task(self, db: sqlite3.Connection, report: WorkerReport) -> sqlite3.Row | None:
        """Return the next queued task for this worker, or None.

        A task gets a limited number of attempts, and loses one each time that its worker dies. So a worker never runs
        two tasks at once that are both on their last attempt. Otherwise one of them could crash the worker, and use up
        the other's last attempt too.
        """
        if not report.free_slots:
            return None
        query = f"""
            SELECT h.* FROM hosted h CROSS JOIN tasks t USING (trace_id)
            WHERE h.status = 'queued' AND h.agent IN (SELECT value FROM json_each(:agents)) AND t.signal IS NULL
                AND trace_id NOT IN (SELECT value FROM json_each(:running)) AND NOT EXISTS ({rows.EARLIER_TURN})
                AND (losses < :last OR NOT EXISTS (
                    SELECT 1 FROM hosted o CROSS JOIN tasks USING (trace_id)
                    WHERE o.status = 'running' AND o.losses >= :last
                        AND (token = :token OR trace_id IN (SELECT value FROM json_each(:running)))
                ))
            ORDER BY priority DESC, number LIMIT 1
        """
        given = {
            "agents": to_json(list(report.targets)),
            "running": to_json(list(report.running)),
            "token": report.holder.token,
            "last": max(self.workspace.settings.hosting.attempts - 1, 1),
        }
        row: sqlite3.Row | None = db.execute(query, given).fetchone()
        return row


def _validate(report: WorkerReport) -> None:
    """Raise `CheckreinError` if a worker's report holds a malformed event or a malformed list of messages.

    Storing one would corrupt the task's event stream, or the history that later tasks of its conversation receive.
    """
    for event in report.events:
        data, is_one_line = parse_or_keep(event.data), not {"\r", "\n"} & set(event.data)
        fields = EVENTS[event.kind].model_fields if event.kind in ("text", "step") else None
        if not (fields and is_one_line and isinstance(data, dict) and data.keys() == fields.keys()):
            raise CheckreinError("A worker's report has an event that is neither text nor a step.")
    for ending in report.endings:
        messages = parse_or_keep(ending.messages or "[]")
        if not (isinstance(messages, list) and all(isinstance(message, dict) for message in messages)):
            raise CheckreinError("A worker's report has messages that are no JSON list of objects.")


def _worker_id(holder: LeaseHolder) -> str:
    return f"{holder.host} {holder.pid} {holder.born}"


def _needs_heartbeat(db: sqlite3.Connection, report: WorkerReport) -> bool:
    """Return whether to update the reporting worker's last-seen time, so that it still counts as alive."""
    recent = (_worker_id(report.holder), to_json(list(report.targets)), time.time_ns() - LEASE_SECONDS * 10**9 // 3)
    return not db.execute("SELECT 1 FROM workers WHERE id = ? AND agents = ? AND seen_ns > ?", recent).fetchone()


def _store_events(db: sqlite3.Connection, events: list[RunEvent]) -> None:
    """Store a worker's events, skipping those of any task whose lease the worker has lost.

    Each event also updates its task's time of last progress, which the watchdog uses to find stuck tasks. Streamed text
    counts as progress too.
    """
    progress = "UPDATE tasks SET updated_ns = ? WHERE trace_id = ? AND token = ?"
    runs = {(each.trace_id, each.token) for each in events}
    held = {run for run in runs if db.execute(progress, (time.time_ns(), *run)).rowcount}
    db.executemany(
        "INSERT OR IGNORE INTO hosted_events (trace_id, kind, data, path) VALUES (?, ?, ?, ?)",
        [(each.trace_id, each.kind, each.data, each.path) for each in events if (each.trace_id, each.token) in held],
    )


def _record_ending(db: sqlite3.Connection, ending: RunEnding) -> None:
    release = ending.release
    if not held(db, release.trace_id, release.token):
        return
    reason = release.reason and replace_surrogates(release.reason)
    end_lease(db, dataclasses.replace(release, reason=reason))
    if release.status == "interrupted":
        rows.requeue_or_suspend(db, release.trace_id, reason or "")
        return
    db.execute(
        "UPDATE hosted SET output = ?, messages = ?, usd = ?, goes_on = goes_on OR ?, losses = 0 WHERE trace_id = ?",
        (ending.output, ending.messages, ending.cost_usd, ending.has_asked, release.trace_id),
    )
    if release.status == "suspended":  # the answer may have arrived while other steps were still running
        rows.queue_answered(db, release.trace_id)


def _assign(db: sqlite3.Connection, task: sqlite3.Row, report: WorkerReport) -> None:
    """Lease a task to the reporting worker, and record how long it waited."""
    trace_id, agent, target = task["trace_id"], task["agent"], report.targets[task["agent"]]
    if task["conversation"] and task["durable"] is None:  # the first run fixes the history for every resume
        turns = db.execute(
            "SELECT messages FROM hosted INDEXED BY hosted_by_conversation "
            "WHERE conversation = ? AND agent = ? AND status = 'completed' ORDER BY number",
            (task["conversation"], agent),
        )
        history = [message for (messages,) in turns for message in json.loads(messages or "[]")]
        call = dataclasses.replace(TaskCall.from_json(tables.find_task(db, trace_id)["call"]), history=history)
        db.execute("UPDATE tasks SET call = ? WHERE trace_id = ?", (call.to_json(), trace_id))
    db.execute("UPDATE tasks SET agent = ? WHERE trace_id = ?", (target.agent, trace_id))
    db.execute("UPDATE hosted SET durable = ?, goes_on = false WHERE trace_id = ?", (target.durable, trace_id))
    lease(db, trace_id, report.holder)
    waited = max(time.time_ns() - task["changed_ns"], 0) / 1e9
    rows.count(db, agent, f"waited {bisect.bisect_left(WAIT_BUCKET_SECONDS, waited)}")
    rows.count(db, agent, "waited seconds", waited)


def _assignments(db: sqlite3.Connection, report: WorkerReport) -> WorkerAssignments:
    query = "SELECT trace_id, h.agent, token FROM hosted h CROSS JOIN tasks USING (trace_id) WHERE h.status = 'running'"
    running = db.execute(f"{query} ORDER BY priority DESC, number").fetchall()
    tokens = {trace_id: token for trace_id, _, token in running}
    given = [
        (name, tables.find_task(db, trace_id)) for trace_id, name, token in running if token == report.holder.token
    ]
    return WorkerAssignments(
        [(name, tables.to_saved(db, row)) for name, row in given],
        [trace_id for trace_id, token in report.running.items() if tokens.get(trace_id) != token],
    )
