"""Reading many tasks in batches, for the search for problems.

To save memory, a scan keeps only a few figures for each task, and a list of the tasks that have each feature.
"""

import math
from array import array
from collections import defaultdict
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ..core.terminal import progress
from ..tracing import names
from ..tracing.queries import COST_CAVEATS, Filter, ScoreBound, TaskDetails
from ..tracing.store import Store
from .features import SYMPTOMS, Feature
from .rules import agent_name, faults, has_cause
from .traits import traits

BATCH_TASKS = 5_000
MIN_PRICED_TASKS = 20  # an agent with fewer priced tasks is not checked for outliers in cost
OUTLIER_FACTOR = 5  # an outlier costs at least this many times the agent's median

Indices = NDArray[np.intp]


class Scan:
    """The tasks that match a filter. A task is known by its index, and the indices are in order of time.

    Attributes:
        filter: The filter that was used, with its default purpose filled in.
        bad: The condition on a score that makes a task bad, such as `resolved < 1`.
        costs: Each task's cost in dollars, or NaN if it has no price.
        users: For each task, an integer that stands for its user, or -1 if it has none.
        units: For each task, an integer that stands for its case, or else its user, or else its conversation, or else
            the task itself. Tasks with the same integer count once as statistical evidence.
        is_scored: Whether each task has the score that `bad` names.
        is_bad: Whether each task meets `bad`.
    """

    def __init__(self, store: Store, wanted: Filter, bad: ScoreBound | None) -> None:
        self.bad, self.without_content = bad, 0
        self.trace_ids: list[str] = []
        self.releases: list[str | None] = []
        self._tasks: dict[Feature, array[int]] = defaultdict(lambda: array("I"))
        self._agents: dict[str, array[int]] = defaultdict(lambda: array("I"))
        self._caveats: dict[str, array[int]] = {caveat: array("I") for caveat in COST_CAVEATS}
        self._numbers: dict[tuple[str, str], int] = {}
        self._shared: dict[str | None, str | None] = {}  # interns the names of releases, to save memory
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
        """Return the features that at least `min_tasks` tasks have, such as a certain error or a call of some tool."""
        return [feature for feature, tasks in self._tasks.items() if len(tasks) >= min_tasks]

    def having(self, feature: Feature) -> Indices:
        """Return the indices of the tasks that have `feature`."""
        return np.asarray(self._tasks.get(feature, ()), dtype=np.intp)

    def problem_tasks(self, feature: Feature) -> Indices:
        """Return the indices of the tasks that belong to the problem that `feature` defines.

        For an error or a loop, these are all the tasks that have the feature. For a symptom, such as an empty answer,
        they are only the tasks in which no error or loop explains it. For a feature that is not wrong in itself, such
        as a word in the input, they are only the tasks with a bad score.
        """
        tasks = self.having(feature)
        if feature.kind in SYMPTOMS:
            return np.extract(~self._has_cause[tasks], tasks)
        return tasks if feature.is_fault else np.extract(self.is_bad[tasks], tasks)

    def cost_caveats(self, is_member: NDArray[np.bool_]) -> list[str]:
        """Return the caveats, such as "inexact", that apply to the cost of a task for which `is_member` is true."""
        return [caveat for caveat, tasks in self._caveats.items() if is_member[np.asarray(tasks)].any()]

    def _add(self, task: TaskDetails) -> None:
        index, found = len(self.trace_ids), faults(task)
        for feature in found | traits(task):
            self._tasks[feature].append(index)
        self._agents[agent_name(task)].append(index)
        for caveat in task.cost_caveats:
            self._caveats[caveat].append(index)
        self.trace_ids.append(task.trace_id)
        self.releases.append(self._shared.setdefault(release := task.labels.get("release"), release))
        self.without_content += task.input is None
        self._costs.append(math.nan if task.cost_usd is None else task.cost_usd)
        user, unit = self._number(task, "user"), self._number(task, "case", "user", "conversation")
        unit = -1 - index if unit < 0 else unit
        self._figures.extend((task.start_ns, user, unit, task.unpriced_calls, has_cause(task, found)))

    def _number(self, task: TaskDetails, *keys: str) -> int:
        """Return an integer that identifies the task's user, case or conversation, whichever `keys` asks for.

        The first of `keys` that the task has as a label is used. Tasks with the same value of that label get the same
        integer. Return -1 if the task has none of `keys`.
        """
        key = next((key for key in keys if key in task.labels), None)
        return -1 if key is None else self._numbers.setdefault((key, task.labels[key]), len(self._numbers))

    def _add_cost_outliers(self) -> None:
        """Give the feature "cost" to each task that costs far more than its agent's other tasks.

        The cost must be over `OUTLIER_FACTOR` times the median. On a logarithmic scale, it must also be more than 1.5
        interquartile ranges above the upper quartile (Tukey's fence).
        """
        for agent, listed in self._agents.items():
            tasks = np.asarray(listed)
            tasks = tasks[self.costs[tasks] > 0]
            if len(tasks) >= MIN_PRICED_TASKS:
                low, median, high = np.quantile(self.costs[tasks], [0.25, 0.5, 0.75])
                limit = max(OUTLIER_FACTOR * median, high * (high / low) ** 1.5)
                if len(outliers := tasks[self.costs[tasks] > limit]):
                    self._tasks[Feature("cost", agent)] = array("I", outliers.tolist())


def _select(store: Store, wanted: Filter) -> tuple[Filter, list[tuple[int, str]]]:
    """Return `(the filter that was used, tasks)`, where `tasks` has `(start time, trace id)` for each matching task.

    Only tasks that have ended are included. If `wanted` names no purpose, production tasks are selected. If no
    production task matches, evaluation tasks are selected instead.
    """
    if "purpose" in wanted.where:
        return wanted, store.ended_tasks(wanted)
    for purpose in (names.PRODUCTION, names.EVAL):
        chosen = replace(wanted, where=wanted.where | {"purpose": [purpose]})
        if listed := store.ended_tasks(chosen):
            return chosen, listed
    return wanted, []
