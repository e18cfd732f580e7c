"""The outcomes of the tasks that a user or a conversation had before it was assigned to an arm of a canary.

The canary uses these outcomes to predict how well that user's or conversation's next tasks will go, which makes its
tests less noisy. The outcomes come from the week before the rollout, and from the control arm while the canary had a
smaller share of traffic.
"""

import sqlite3
from collections import defaultdict

import orjson

from ...core.jsontext import to_json
from ...tracing.queries.records import TaskOutcome
from .units import AssignedTask

MAX_EARLIER_TASKS = 20  # the most outcomes that are kept for one unit


class EarlierResults:
    """Loads and saves the outcomes of earlier tasks, for each unit (a user or a conversation) of a canary.

    It loads the outcomes only of those units that have a task waiting to be tested.
    """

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
        """Return the outcomes of the earlier tasks of the same user or conversation as `task`.

        Only outcomes that were already final when `task` was assigned to an arm are returned. One that became final
        later could depend on that arm, for example through a score for the whole conversation.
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
