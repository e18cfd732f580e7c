"""A problem's figures: its users, cost, trend, first release, examples and findings."""

import math
from collections import Counter
from typing import Literal

import numpy as np
from scipy import special

from .features import Feature
from .grouping import FindingGroup
from .patterns import ScoreTests
from .records import Finding, Problem, Trend
from .scan import Indices, Scan

EXAMPLES = 5
PERIODS = 14
TREND_ALPHA = 0.01
MAX_OF_A_KIND = 2  # the most findings of each kind that a problem lists, apart from its first finding
TOPIC_SHARE = 0.8  # a problem is about a word if this share of its tasks have the word
TOPIC_RATIO = 4  # and if the word is this many times more common there than in the other tasks
MIN_TOPIC_TASKS = 5


def summarize(scan: Scan, group: FindingGroup, tests: ScoreTests, discoveries: dict[Feature, float]) -> Problem:
    """Return the problem that a group of findings describes."""
    tasks, costs = group.tasks, scan.costs[group.tasks]
    is_member = np.zeros(len(scan), dtype=bool)
    is_member[tasks] = True

    def finding(feature: Feature) -> Finding:
        contrast = tests.contrast(feature, discoveries.get(feature)) if scan.bad else None
        having, contrast = is_member[scan.having(feature)], contrast if contrast and contrast.tasks else None
        return Finding(feature.kind, feature.title(scan.bad), len(having), int(having.sum()), contrast)

    title = group.lead.title(scan.bad)
    if group.lead.kind in ("refused", "empty", "cut_off") and (topic := _topic(scan, is_member)):
        title += f', mostly when asked about "{topic}"'
    users = np.unique(scan.users[tasks])
    return Problem(
        id=group.lead.problem_id(scan.bad),
        title=title,
        kind=group.lead.kind,
        tasks=len(tasks),
        users=int((users >= 0).sum()) or None,
        cost_usd=None if np.isnan(costs).all() else round(float(np.nansum(costs)), 12),
        unpriced_calls=int(scan.unpriced[tasks].sum()),
        cost_caveats=scan.cost_caveats(is_member),
        trend=_trend(scan, tasks),
        first_ns=int(scan.starts[tasks[0]]),
        last_ns=int(scan.starts[tasks[-1]]),
        first_release=next(filter(None, (scan.releases[task] for task in tasks)), None),
        examples=[scan.trace_ids[task] for task in tasks[::-1][:EXAMPLES]],
        findings=[finding(feature) for feature in (group.lead, *_few_of_each_kind(group.others))],
    )


def _few_of_each_kind(features: list[Feature]) -> list[Feature]:
    seen: Counter[str] = Counter()
    kept = []
    for feature in features:
        seen[feature.kind] += 1
        if seen[feature.kind] <= MAX_OF_A_KIND:
            kept.append(feature)
    return kept


def _topic(scan: Scan, is_member: np.typing.NDArray[np.bool_]) -> str | None:
    """Return a word that is in most inputs of a problem's tasks and in few other inputs, or None if there is none.

    `is_member` marks the problem's tasks. If several words qualify, return the one whose share of the problem's inputs
    most exceeds its share of the other inputs.
    """
    size = int(is_member.sum())
    candidates = []
    for feature in scan.features(math.ceil(TOPIC_SHARE * size)) if MIN_TOPIC_TASKS <= size < len(scan) else ():
        if feature.kind == "topic":
            having = is_member[scan.having(feature)]
            inside, outside = having.sum() / size, (~having).sum() / (len(scan) - size)
            if inside >= max(TOPIC_SHARE, TOPIC_RATIO * outside):
                candidates.append((inside - outside, len(feature.subject), feature.subject))
    return max(candidates)[2] if candidates else None


def _trend(scan: Scan, tasks: Indices) -> Trend:
    start_ns = int(scan.starts[0])
    period_ns = (int(scan.starts[-1]) - start_ns) // PERIODS + 1
    periods = (scan.starts - start_ns) // period_ns
    counts = (np.bincount(each, minlength=PERIODS).tolist() for each in (periods[tasks], periods))
    return Trend(_direction(scan, tasks), start_ns, period_ns, *counts)


def _direction(scan: Scan, tasks: Indices) -> Literal["rising", "falling", "unclear"]:
    """Return whether a problem is becoming more common ("rising"), less common ("falling"), or neither ("unclear").

    `tasks` are the problem's tasks. Their number in the earlier half of the scan is compared with their number in the
    later half, and the difference must be significant. Tasks with the same case, user or conversation count once in
    each half.
    """
    middle = len(scan) // 2
    earlier, later = (len(np.unique(scan.units[half])) for half in (tasks[tasks < middle], tasks[tasks >= middle]))
    if 2 * special.bdtr(min(earlier, later), earlier + later, 0.5) > TREND_ALPHA:
        return "unclear"
    return "rising" if later > earlier else "falling"
