"""Reading many tasks in batches, and keeping only each task's figures and the tasks that have each feature."""

import math
from array import array
from collections import defaultdict
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ..core.terminal import progress
from ..tracing import names
from ..tracing.queries import Filter, ScoreBound, TaskDetails
from ..tracing.store import Store
from .features import SYMPTOMS, Feature
from .rules import agent_name, faults, has_cause
from .traits import traits

BATCH_TASKS = 5_000
MIN_PRICED_TASKS = 20  # an agent with fewer has no usual cost
OUTLIER_FACTOR = 5  # an outlier costs at least this many times the agent's median

Indices = NDArray[np.intp]


class Scan:
    """The tasks that match a filter. A task is known by its index, and the indices are in order of time.

    Attributes:
        filter: The filter that was used, with its default purpose filled in.
        bad: The condition for a bad task.
        costs: Each task's cost in dollars, or NaN if it has no price.
        users: A number for each task's user, or -1.
        units: A number for each task's case, or else its user, or else its conversation, or else the task itself.
        is_scored: Whether each task has the score that `bad` names.
        is_bad: Whether each task meets `bad`.
    """

    def __init__(self, store: Store, wanted: Filter, bad: ScoreBound | None) -> None:
        self.bad, self.without_content = bad, 0
        self.trace_ids: list[str] = []
        self.releases: list[str | None] = []
        self._tasks: dict[Feature, array[int]] = defaultdict(lambda: array("I"))
        self._agents: dict[str, array[int]] = defaultdict(lambda: array("I"))
        self._numbers: dict[tuple[str, str], int] = {}
        self._shared: dict[str | None, str | None] = {}  # so that each release's name is held once
        self._figures, self._costs = array("q"), array("d")

        self.filter, listed = _select(store, wanted)
        batches = range(0, len(listed), BATCH_TASKS)
        with progress("Reading batches of tasks", len(batches)) as advance:
            for first in batches:
                batch = listed[first : first + BATCH_TASKS]
                for task in store.task_details([trace_id for _, trace_id in batch], batch[0][0]):
                    self._add(task)
                advance()
        self.costs = np.asarray(self._costs)
        self.starts, self.users, self.units, self.unpriced, caused = np.asarray(self._figures).reshape(-1, 5).T
        self._has_cause = caused.astype(bool)
        outcomes = store.score_outcomes(bad) if bad and listed else {}
        self.is_scored = np.array([trace_id in outcomes for trace_id in self.trace_ids], dtype=bool)
        self.is_bad = np.array([outcomes.get(trace_id, False) for trace_id in self.trace_ids], dtype=bool)
        self._add_cost_outliers()

    def __len__(self) -> int:
        return len(self.trace_ids)

    def features(self, min_tasks: int = 1) -> list[Feature]:
        """Return the features that at least `min_tasks` tasks have."""
        return [feature for feature, tasks in self._tasks.items() if len(tasks) >= min_tasks]

    def having(self, feature: Feature) -> Indices:
        """Return the tasks that have a feature."""
        return np.asarray(self._tasks.get(feature, ()), dtype=np.intp)

    def problem_tasks(self, feature: Feature) -> Indices:
        """Return the tasks of the problem that a feature defines.

        A symptom, such as an apology, is a problem of its own only in the tasks where no error or loop explains it. For
        a feature that is no fault, only the bad tasks count.
        """
        tasks = self.having(feature)
        if feature.kind in SYMPTOMS:
            return np.extract(~self._has_cause[tasks], tasks)
        return tasks if feature.is_fault else np.extract(self.is_bad[tasks], tasks)

    def _add(self, task: TaskDetails) -> None:
        index, found = len(self.trace_ids), faults(task)
        for feature in found | traits(task):
            self._tasks[feature].append(index)
        self._agents[agent_name(task)].append(index)
        self.trace_ids.append(task.trace_id)
        self.releases.append(self._shared.setdefault(release := task.labels.get("release"), release))
        self.without_content += task.input is None
        self._costs.append(math.nan if task.cost_usd is None else task.cost_usd)
        user, unit = self._number(task, "user"), self._number(task, "case", "user", "conversation")
        unit = -1 - index if unit < 0 else unit
        self._figures.extend((task.start_ns, user, unit, task.unpriced_calls, has_cause(task, found)))

    def _number(self, task: TaskDetails, *keys: str) -> int:
        """Return a number for the first of these labels that the task has, or -1 if it has none."""
        key = next((key for key in keys if key in task.labels), None)
        return -1 if key is None else self._numbers.setdefault((key, task.labels[key]), len(self._numbers))

    def _add_cost_outliers(self) -> None:
        """Mark the tasks that are far above their agent's median, and beyond Tukey's fence on a logarithmic scale."""
        for agent, listed in self._agents.items():
            tasks = np.asarray(listed)
            tasks = tasks[self.costs[tasks] > 0]
            if len(tasks) >= MIN_PRICED_TASKS:
                low, median, high = np.quantile(self.costs[tasks], [0.25, 0.5, 0.75])
                limit = max(OUTLIER_FACTOR * median, high * (high / low) ** 1.5)
                if len(outliers := tasks[self.costs[tasks] > limit]):
                    self._tasks[Feature("cost", agent)] = array("I", outliers.tolist())


def _select(store: Store, wanted: Filter) -> tuple[Filter, list[tuple[int, str]]]:
    """Return the filter with its default purpose, and the start time and trace id of each task that matches it."""
    if "purpose" in wanted.where:
        return wanted, store.ended_tasks(wanted)
    for purpose in (names.PRODUCTION, names.EVAL):
        chosen = replace(wanted, where=wanted.where | {"purpose": [purpose]})
        if listed := store.ended_tasks(chosen):
            return chosen, listed
    return wanted, []
