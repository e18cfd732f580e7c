"""The outcomes of a user's or a conversation's earlier tasks, from which a canary predicts that unit's loss.

They come from the week before the rollout, and from the control arm at earlier shares.
"""

import sqlite3
from collections import defaultdict

import orjson

from ...core.jsontext import to_json
from ...tracing.queries.records import TaskOutcome
from .units import AssignedTask

MAX_EARLIER_TASKS = 20  # the most outcomes that are kept for one unit


class EarlierResults:
    """The earlier outcomes of the units that have untested tasks in a canary."""

    def __init__(self, db: sqlite3.Connection, rollout_id: str) -> None:
        self._id = rollout_id
        self._known: dict[str, list[tuple[int, str]]] = defaultdict(list)  # by unit: when it was known, and its JSON
        self._added: list[tuple[str, str, str, int, str]] = []
        query = """
            SELECT unit, known_ns, outcome FROM rollout_earlier_results
            WHERE rollout = ?1 AND unit IN (SELECT unit FROM assignments WHERE rollout = ?1)
        """
        for unit, known_ns, outcome in db.execute(query, (rollout_id,)):
            self._known[unit].append((known_ns, outcome))

    def before(self, task: AssignedTask) -> list[TaskOutcome]:
        """Return the outcomes of the task's unit that were final before the task was assigned.

        An outcome that became final later could depend on the task's arm, for example through a conversation's score.
        """
        known = self._known.get(task.unit, ())
        return [TaskOutcome(**orjson.loads(outcome)) for known_ns, outcome in known if known_ns < task.assigned_ns]

    def add(self, unit: str, outcome: TaskOutcome, known_ns: int) -> None:
        """Keep a task's final `outcome`, to predict the later tasks of `unit`. `known_ns` is when it became final.

        Nothing is kept if the unit is a single task, or already has `MAX_EARLIER_TASKS` outcomes. A new outcome never
        replaces an old one, because a prediction would then depend on what happened after the unit got its arm.
        """
        if unit != outcome.trace_id and len(self._known[unit]) < MAX_EARLIER_TASKS:
            self._known[unit].append((known_ns, text := to_json(outcome)))
            self._added.append((outcome.trace_id, self._id, unit, known_ns, text))

    def save(self, db: sqlite3.Connection) -> None:
        db.executemany("INSERT OR IGNORE INTO rollout_earlier_results VALUES (?, ?, ?, ?, ?)", self._added)
