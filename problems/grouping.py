"""Joining the findings that overlap, so that one problem is listed once."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from .features import FAULTS, Feature
from .patterns import ScoreTests
from .scan import Indices, Scan

SAME = 0.5  # two findings are one problem if this share of the tasks that have either have both
EXPLAINED = 0.7  # a pattern is no new problem if this share of its bad tasks belongs to other problems
MAX_PATTERNS = 20  # problems that a score alone defines


@dataclass
class FindingGroup:
    """The findings of one problem. `lead` defines its tasks, and `others` overlap with it."""

    lead: Feature
    tasks: Indices
    others: list[Feature] = field(default_factory=list)


def group_findings(scan: Scan, discoveries: dict[Feature, float]) -> list[FindingGroup]:
    """Return the problems, largest first. `discoveries` are the features that go with a bad score, strongest first."""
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
    """Add each pattern to the problem that it describes, or else make it a problem of its own.

    Many features echo one cause, as the words of a common question do. So once a pattern has become a problem, another
    becomes one only if it is also significant among the tasks that lack the earlier patterns.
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
    """The problems so far. `covered` says whether each task belongs to one."""

    def __init__(self, scan: Scan) -> None:
        self._scan = scan
        self._groups: dict[Feature, FindingGroup] = {}
        self._leads_of: dict[int, list[Feature]] = {}  # by task
        self.covered = np.zeros(len(scan), dtype=bool)

    @property
    def all(self) -> list[FindingGroup]:
        return list(self._groups.values())

    def add(self, feature: Feature, tasks: Indices, absorb: bool = False) -> None:
        """Start a problem. With `absorb`, it takes in the earlier problems that have much the same tasks."""
        group = FindingGroup(feature, tasks)
        for same in self._same_as(tasks) if absorb else ():
            group.others += [self._groups.pop(same.lead).lead, *same.others]
        self._groups[feature] = group
        self.covered[tasks] = True
        for task in tasks.tolist():
            self._leads_of.setdefault(task, []).append(feature)

    def attach(self, feature: Feature, tasks: Indices) -> bool:
        """Add a finding to the problem that has much the same tasks. Return whether there is one."""
        same = self._same_as(tasks)
        for group in same[:1]:
            group.others.append(feature)
        return bool(same)

    def attach_where_common(self, feature: Feature) -> None:
        """Add a fault to each problem in which most tasks have it."""
        for group, shared in self._overlaps(self._scan.having(feature)):
            if shared > SAME * len(group.tasks) and feature not in (group.lead, *group.others):
                group.others.append(feature)

    def _same_as(self, tasks: Indices) -> list[FindingGroup]:
        overlaps = self._overlaps(tasks)
        return [group for group, shared in overlaps if shared >= SAME * (len(tasks) + len(group.tasks) - shared)]

    def _overlaps(self, tasks: Indices) -> list[tuple[FindingGroup, int]]:
        """Return each problem that has some of `tasks`, with their number, most first."""
        shared = Counter(lead for task in tasks[self.covered[tasks]].tolist() for lead in self._leads_of[task])
        return [(self._groups[lead], count) for lead, count in shared.most_common() if lead in self._groups]
