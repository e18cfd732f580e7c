"""Merging findings that apply to mostly the same tasks, so that each problem is listed once."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from .features import FAULTS, Feature
from .patterns import ScoreTests
from .scan import Indices, Scan

SAME = 0.5  # two findings are one problem if their sets of tasks have at least this Jaccard similarity
EXPLAINED = 0.7  # a feature starts no problem if this share of its bad tasks is already in other problems
MAX_PATTERNS = 20  # the most problems to start from features that merely go with a bad score


@dataclass
class FindingGroup:
    """The findings of one problem.

    `lead` is the feature that defines the problem, and `tasks` are the indices of the problem's tasks. `others` are
    further features that many of those tasks have.
    """

    lead: Feature
    tasks: Indices
    others: list[Feature] = field(default_factory=list)


def group_findings(scan: Scan, discoveries: dict[Feature, float]) -> list[FindingGroup]:
    """Group the findings in `scan` into problems, and return the problems, largest first.

    `discoveries` holds the features that are significantly associated with a bad score, strongest first.
    """
    groups = _Groups(scan)
    faults = {feature: scan.problem_tasks(feature) for feature in scan.features() if feature.is_fault}
    for feature in sorted(faults, key=lambda each: (FAULTS.index(each.kind), -len(faults[each]), each)):
        if not groups.attach(feature, faults[feature]) and len(faults[feature]):
            groups.add(feature, faults[feature])
    _add_patterns(scan, groups, discoveries)
    for feature in faults:
        groups.attach_where_common(feature)
    return sorted(groups.all, key=lambda group: (-len(group.tasks), not group.lead.is_fault, group.lead))


def _add_patterns(scan: Scan, groups: "_Groups", discoveries: dict[Feature, float]) -> None:
    """Add the features that are associated with a bad score (`discoveries`) to `groups`.

    Each feature either joins an existing problem that has mostly the same tasks, starts a new problem, or is dropped.

    One cause often shows up as many features, such as all the words of a common question. So once a feature has started
    a problem, the tasks that have it are set aside. A later feature starts a problem only if it is still associated
    with a bad score among the remaining tasks.
    """
    remaining, still_significant, added = np.ones(len(scan), dtype=bool), discoveries, 0
    for feature in discoveries:
        tasks = scan.problem_tasks(feature)
        if groups.covered[tasks].mean() >= EXPLAINED:
            groups.attach(feature, tasks)
        elif feature in still_significant and added < MAX_PATTERNS:
            groups.add(feature, tasks, absorb=True)
            remaining[scan.having(feature)] = False
            still_significant, added = ScoreTests(scan, remaining).discoveries(), added + 1
        else:
            groups.attach(feature, tasks)


class _Groups:
    """The problems found so far. `covered` says for each task whether it belongs to any of them."""

    def __init__(self, scan: Scan) -> None:
        self._scan = scan
        self._groups: dict[Feature, FindingGroup] = {}
        self._leads_of: dict[int, list[Feature]] = {}  # by task index, the `lead` of each problem that has the task
        self.covered = np.zeros(len(scan), dtype=bool)

    @property
    def all(self) -> list[FindingGroup]:
        return list(self._groups.values())

    def add(self, feature: Feature, tasks: Indices, absorb: bool = False) -> None:
        """Start a new problem, which is defined by `feature` and has the given `tasks`.

        With `absorb`, each existing problem that has mostly the same tasks is merged into the new one.
        """
        group = FindingGroup(feature, tasks)
        for same in self._same_as(tasks) if absorb else ():
            group.others += [self._groups.pop(same.lead).lead, *same.others]
        self._groups[feature] = group
        self.covered[tasks] = True
        for task in tasks.tolist():
            self._leads_of.setdefault(task, []).append(feature)

    def attach(self, feature: Feature, tasks: Indices) -> bool:
        """Add `feature` to a problem whose tasks are mostly the same as `tasks`. Return whether there was one."""
        same = self._same_as(tasks)
        for group in same[:1]:
            group.others.append(feature)
        return bool(same)

    def attach_where_common(self, feature: Feature) -> None:
        """Add `feature` as a further finding to each problem in which more than half of the tasks have it."""
        for group, shared in self._overlaps(self._scan.having(feature)):
            if shared > SAME * len(group.tasks) and feature not in (group.lead, *group.others):
                group.others.append(feature)

    def _same_as(self, tasks: Indices) -> list[FindingGroup]:
        overlaps = self._overlaps(tasks)
        return [group for group, shared in overlaps if shared >= SAME * (len(tasks) + len(group.tasks) - shared)]

    def _overlaps(self, tasks: Indices) -> list[tuple[FindingGroup, int]]:
        """Return `(problem, count)` for each problem that has any of `tasks`, with the highest count first.

        `count` is how many of `tasks` the problem has.
        """
        shared = Counter(lead for task in tasks[self.covered[tasks]].tolist() for lead in self._leads_of[task])
        return [(self._groups[lead], count) for lead, count in shared.most_common() if lead in self._groups]
