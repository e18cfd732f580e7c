"""Finding the features, such as a tool or a word in the input, whose tasks get a bad score more often than others.

Many features are tested at once, so the false discovery rate is limited to 5%.
"""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from ..evals.statistics import AssociationTest, false_discovery_rates
from .features import Feature
from .records import ScoreContrast
from .scan import Scan

FALSE_DISCOVERY_RATE = 0.05
MIN_TASKS = 4  # a feature is tested only if at least this many tasks have it, and this many lack it
MAX_TESTS = 2_000  # the most features of each kind to test; the most common ones are chosen
# A bad score must be at least this many times as common with a feature as without it. Among many tasks, even a trivial
# difference would be significant.
MIN_RATIO = 1.25

# How the false discovery rate is divided among the kinds of feature. With equal weight for every feature, testing
# thousands of words would leave little power to test a few tools.
_SHARES = {"tool": 0.4, "topic": 0.25, "label": 0.15, "metadata": 0.1, "sequence": 0.1}


class ScoreTests:
    """Tests whether the tasks that have a feature get a bad score more often than the other tasks.

    `included` is a mask over the tasks of `scan`. Only the included tasks that have a score are used.
    """

    def __init__(self, scan: Scan, included: NDArray[np.bool_]) -> None:
        self._scan, self._included = scan, included & scan.is_scored
        self._place = np.cumsum(self._included) - 1
        self._tasks, self._bad = int(self._included.sum()), int(scan.is_bad[self._included].sum())
        has_both = 0 < self._bad < self._tasks
        self._test = AssociationTest(scan.units[self._included], scan.is_bad[self._included]) if has_both else None

    def contrast(self, feature: Feature, q_value: float | None = None) -> ScoreContrast:
        """Count the tasks that have `feature` and those that lack it, and how many of each have a bad score."""
        tasks = self._having(feature)
        bad = int(self._scan.is_bad[tasks].sum())
        return ScoreContrast(bad, len(tasks), self._bad - bad, self._tasks - len(tasks), q_value)

    def discoveries(self) -> dict[Feature, float]:
        """Return the features whose tasks get a bad score significantly more often than the others, strongest first.

        Each feature maps to its q-value, which is its p-value adjusted for the number of features tested.
        """
        if self._test is None:
            return {}
        features = self._testable()
        counts = Counter(feature.kind for feature in features)
        total = sum(_SHARES[kind] for kind in counts)
        results = [self._test.test(self._place[self._having(feature)]) for feature in features]
        weights = [_SHARES[feature.kind] / total / counts[feature.kind] for feature in features]
        q_values = false_discovery_rates([result.p_value for result in results], weights)
        kinds = list(_SHARES)
        ranked = sorted(
            zip(features, results, q_values, strict=True),
            key=lambda each: (-round(each[1].strength, 6), kinds.index(each[0].kind), -len(each[0].subject), each[0]),
        )
        return {feature: q for feature, _, q in ranked if q <= FALSE_DISCOVERY_RATE and self._is_large(feature)}

    def _testable(self) -> list[Feature]:
        """Return the features to test: those that enough tasks have, and enough tasks lack.

        The choice does not depend on which tasks have a bad score, because that would bias the tests.
        """
        features = (feature for feature in self._scan.features(MIN_TASKS) if not feature.is_fault)
        sizes = {feature: len(self._having(feature)) for feature in features}
        taken: Counter[str] = Counter()
        chosen = []
        for feature in sorted(sizes, key=lambda feature: (-sizes[feature], feature)):
            if MIN_TASKS <= sizes[feature] <= self._tasks - MIN_TASKS and taken[feature.kind] < MAX_TESTS:
                taken[feature.kind] += 1
                chosen.append(feature)
        return chosen

    def _is_large(self, feature: Feature) -> bool:
        counts = self.contrast(feature)
        return counts.bad * counts.other_tasks >= MIN_RATIO * counts.other_bad * counts.tasks

    def _having(self, feature: Feature) -> NDArray[np.intp]:
        tasks = self._scan.having(feature)
        return np.extract(self._included[tasks], tasks)
