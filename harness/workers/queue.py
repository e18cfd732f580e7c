"""`TaskQueue`, the side of the task queue that clients use to submit tasks and follow their progress."""

import secrets
import sqlite3
import time
from dataclasses import dataclass

from ...core.access import actor
from ...core.audit import AuditEvent, append_events, digest
from ...core.errors import ConflictError, NotFoundError, UnavailableError
from ...core.jsontext import parse_or_keep, to_json, to_stable_json
from ...core.service import Service, operation
from ..durable.records import check_not_ended, has_ended
from ..task import TaskCall
from . import rows
from .records import HostedAgent, StatusEvent, Submission, Task, TaskEvent, TaskSearch

EVENTS_AT_A_TIME = 500


@dataclass(frozen=True)
class QueueStats:
    """The state of one agent's queue, for metrics."""

    agent: str
    workers: int
    tasks: dict[str, int]  # unfinished tasks, by status
    longest_wait_seconds: float  # among tasks that are waiting only for a worker
    counts: dict[str, float]


class TaskQueue(Service):
    """The service behind the tasks API."""

    @operation()
    def submit(self, submission: Submission, key: str | None = None) -> tuple[Task, bool]:
        """Store a task in the queue, and return `(task, is_new)`.

        If the idempotency key `key` was used before, the earlier task is returned and `is_new` is False.
        """
        request = digest(to_stable_json(submission.model_dump(), sort_keys=True))
        key = key and digest(key)
        with self.catalog.write() as db:
            if known := db.execute("SELECT * FROM hosted WHERE key = ?", (key,)).fetchone():
                if known["request"] != request:
                    raise ConflictError(
                        f"This idempotency key was used for the task {known['trace_id']}, with another body. "
                        "Send that body again, or use a new key."
                    )
                return rows.to_task(db, known), False
            self._check_submission(db, submission)
            return rows.to_task(db, rows.find(db, _insert(db, submission, key, request))), True

    @operation()
    def task(self, trace_id: str) -> Task:
        """Return the hosted task with this full id."""
        with self.catalog.read() as db:
            return rows.to_task(db, rows.find(db, trace_id))

    @operation()
    def tasks(self, search: TaskSearch) -> list[Task]:
        """Return the matching tasks, the newest first."""
        wanted = search.model_dump(include={"agent", "conversation", "status"}, exclude_none=True)
        with self.catalog.read() as db:
            end = rows.find(db, search.before)["number"] if search.before else 2**62
            where = "".join(f" AND {name} = ?" for name in wanted)
            query = f"SELECT * FROM hosted WHERE number < ? {where} ORDER BY number DESC LIMIT ?"
            return [rows.to_task(db, row) for row in db.execute(query, (end, *wanted.values(), search.limit))]

    @operation()
    def resume(self, trace_id: str) -> Task:
        """Put a suspended task back in the queue.

        If the task was asked to pause and has not paused yet, cancel that request instead.
        """
        with self.catalog.write() as db:
            task = rows.to_task(db, rows.find(db, trace_id))
            check_not_ended(trace_id, task.status)
            if task.waiting:
                calls = ", ".join(each.tool for each in task.waiting)
                raise ConflictError(
                    f"The task {trace_id[:8]} is waiting for an answer about {calls}. Approve or reject it."
                )
            db.execute("UPDATE tasks SET signal = nullif(signal, 'pause') WHERE trace_id = ?", (trace_id,))
            db.execute("UPDATE hosted SET goes_on = true WHERE trace_id = ?", (trace_id,))
            append_events(db, [AuditEvent("task.resume", trace_id, actor())])
        return self.requeue_if_answered(trace_id)

    @operation()
    def requeue_if_answered(self, trace_id: str) -> Task:
        """Queue a suspended task again if all its questions are answered, and return it."""
        with self.catalog.write() as db:
            rows.queue_answered(db, trace_id)
        return self.task(trace_id)

    @operation()
    def events(self, trace_id: str, after: int) -> tuple[list[TaskEvent], bool]:
        """Return `(events, is_final)`: the next batch of the task's events whose number is above `after`.

        `is_final` is True if the task has ended and no more events follow.
        """
        with self.catalog.read() as db:
            task = rows.find(db, trace_id)
            query = "SELECT * FROM hosted_events WHERE trace_id = ? AND number > ? ORDER BY number LIMIT ?"
            found = [_to_event(row, task) for row in db.execute(query, (trace_id, after, EVENTS_AT_A_TIME))]
        return found, has_ended(task["status"]) and len(found) < EVENTS_AT_A_TIME

    @operation()
    def tasks_with_new_events(self, after: int | None) -> tuple[list[str], int]:
        """Return `(trace_ids, latest)`: the tasks with an event numbered above `after`, and the highest number."""
        with self.catalog.read() as db:
            (latest,) = db.execute("SELECT coalesce(max(number), 0) FROM hosted_events").fetchone()
            found = db.execute("SELECT trace_id FROM hosted_events WHERE number > ?", (after,))
            return list({trace_id for (trace_id,) in found}), latest

    @operation()
    def agents(self) -> list[HostedAgent]:
        """Return the agents that this server hosts."""
        named = (each for each in self.stats() if each.agent in self.workspace.settings.targets)
        return [HostedAgent(name=each.agent, workers=each.workers, queued=each.tasks["queued"]) for each in named]

    @operation("read")
    def stats(self) -> list[QueueStats]:
        """Return the queue's statistics for each agent under `[targets]` in the settings.

        An agent that was removed from the settings is included while it has unfinished tasks.
        """
        states, now = ("queued", "running", "suspended"), time.time_ns()
        with self.catalog.read() as db:
            query = f"SELECT agent, status, count(*) FROM hosted WHERE status IN {states} GROUP BY 1, 2"
            tasks = {(agent, status): number for agent, status, number in db.execute(query)}
            ready = f"status = 'queued' AND NOT EXISTS ({rows.EARLIER_TURN})"
            oldest = dict(
                map(tuple, db.execute(f"SELECT agent, min(changed_ns) FROM hosted h WHERE {ready} GROUP BY 1"))
            )
            counts, workers = db.execute("SELECT * FROM queue_counts").fetchall(), rows.workers_by_agent(db)
        return [
            QueueStats(
                agent,
                workers[agent],
                {status: tasks.get((agent, status), 0) for status in states},
                max(now - oldest.get(agent, now), 0) / 1e9,
                {figure: value for owner, figure, value in counts if owner == agent},
            )
            for agent in sorted({*self.workspace.settings.targets, *(agent for agent, _ in tasks)})
        ]

    def _check_submission(self, db: sqlite3.Connection, submission: Submission) -> None:
        settings = self.workspace.settings
        if submission.agent not in settings.targets:
            raise NotFoundError(
                f"This server hosts no agent {submission.agent!r}. It hosts those named under [targets] in its "
                f"checkrein.toml: {', '.join(settings.targets) or 'none so far'}."
            )
        turn = "SELECT user FROM hosted WHERE conversation = ? AND agent = ? LIMIT 1"
        earlier = db.execute(turn, (submission.conversation, submission.agent)).fetchone()
        if earlier and earlier["user"] != submission.user:
            raise ConflictError("That conversation began with another `user`. Give the same one, or begin another.")
        (queued,) = db.execute("SELECT count(*) FROM hosted WHERE status = 'queued'").fetchone()
        if queued >= settings.hosting.max_queued:
            raise UnavailableError(
                f"The queue is full, with {queued:,} tasks waiting, so this task was not accepted. Send it again "
                "shortly. If this continues, start more `checkrein worker` processes."
            )


def _insert(db: sqlite3.Connection, given: Submission, key: str | None, request: str) -> str:
    trace_id, now = secrets.token_hex(16), time.time_ns()
    call = TaskCall(given.input, given.user, given.conversation, (), given.variables, given.metadata)
    db.execute(
        "INSERT INTO tasks (trace_id, agent, user, call, started_ns, updated_ns, prompt, status, lease_ns, key_name) "
        "VALUES (?, ?, ?, ?, ?, ?, '', 'queued', 0, '')",
        (trace_id, given.agent, given.user, call.to_json(), now, now),
    )
    db.execute(
        "INSERT INTO hosted (trace_id, agent, priority, user, conversation, key, request, created_ns, changed_ns) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (trace_id, given.agent, given.priority, given.user, given.conversation, key, request, now, now),
    )
    first = to_json({"status": "queued", "reason": rows.to_task(db, rows.find(db, trace_id)).reason})
    db.execute("INSERT INTO hosted_events (trace_id, kind, data) VALUES (?, 'status', ?)", (trace_id, first))
    return trace_id


def _to_event(row: sqlite3.Row, task: sqlite3.Row) -> TaskEvent:
    data = row["data"]
    if row["kind"] == "status" and has_ended((change := StatusEvent.model_validate_json(data)).status):
        data = to_json({"status": change.status, "reason": change.reason, "output": parse_or_keep(task["output"])})
    return TaskEvent(number=row["number"], kind=row["kind"], data=data)
