"""Formatting of a rollout's figures, shared by the terminal, alerts and the dashboard.

Guards are tested and stored as losses from 0 to 1, where higher is worse. `GuardScale` converts a loss back to the
guard's own unit and direction, so that a user reads "resolved fell from 95% to 50%".
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from ..core.display import shorten
from ..harness.shadow.pairs import ShadowPair
from .plan import COST, COST_MARGIN, FAILURES, LATENCY, RolloutPlan
from .records import GuardEvidence

MAX_ERRORS = 3  # error types named in one message
COST_NOTE = "Cost is a multiple of the baseline's usual cost per task. Unusually expensive tasks are capped."
NO_COST_DATA = "no cost data"  # shown in place of the cost guard's verdict


@dataclass(frozen=True)
class GuardScale:
    """Converts a guard's loss, which runs from 0 (best) to 1 (worst), back to a value such as a pass rate or a rating.

    Attributes:
        label: What the value measures, such as "failed tasks" or a score's name.
        kind: A "rate" shows as a percentage, a "score" as a plain number, and a "cost" as a multiple of the
            baseline's usual cost per task.
        best: The value at a loss of 0.
        slope: How much the value changes from a loss of 0 to a loss of 1. It is negative where higher is better.
    """

    label: str
    kind: Literal["rate", "score", "cost"] = "rate"
    best: float = 0
    slope: float = 1

    @classmethod
    def of(cls, guard: GuardEvidence, plan: RolloutPlan) -> "GuardScale":
        """Return the scale on which to show `guard`. If the guard reads a score, `plan` gives that score's range."""
        if score := next((each for each in plan.metrics if each.name == guard.name), None):
            is_rate = {score.worst, score.best} == {0, 1}
            return cls(score.name, "rate" if is_rate else "score", score.best, score.worst - score.best)
        # The cost guard has a tolerance only once the usual cost is known. Its margin is a fixed share of that cost.
        if guard.name == COST and guard.tolerance:
            return cls("cost per task", "cost", 0, COST_MARGIN / guard.margin)
        # A baseline with no cost gives no scale, so the guard then measures how many tasks have any cost.
        return cls(COST if guard.name == COST and not (guard.baseline or guard.candidate) else guard.measure)

    @property
    def higher_is_better(self) -> bool:
        return self.slope < 0

    @property
    def change_unit(self) -> str:
        """The unit to print after a number that `change` returns: " pts" for a rate, "x" for a cost, and "" for a
        score.
        """
        return {"rate": " pts", "score": "", "cost": "x"}[self.kind]

    def level(self, loss: float | None) -> str:
        """Format an arm's mean loss as the guard's own value, such as "95%", "4.20" or "1.30x"."""
        if loss is None:
            return "-"
        value = round(self.best + self.slope * loss, 12)
        return percent(value) if self.kind == "rate" else f"{value:,.2f}{self.change_unit}"

    def change(self, difference: float) -> float:
        """Convert a `difference` between two losses to the change in the value that users see.

        For a rate, the result is in percentage points. For example, a loss that rose by 0.05 is -5 for a pass rate.
        """
        return self.slope * difference * (100 if self.kind == "rate" else 1)

    def change_text(self, difference: float) -> str:
        """Format a `difference` between two losses as the change in the value that users see, such as "-5.0 pts"."""
        return self._signed(self.change(difference)) + self.change_unit

    def interval_text(self, guard: GuardEvidence) -> str:
        """Format the 95% interval of the candidate's change, such as "-58.0 to -31.2 pts"."""
        if guard.low is None or guard.high is None:
            return "-"
        low, high = sorted(map(self.change, (guard.low, guard.high)))
        return f"{self._signed(low)} to {self._signed(high)}{self.change_unit}"

    def _signed(self, change: float) -> str:
        return f"{change:+z,.1f}" if self.kind == "rate" else f"{change:+z,.2f}"


def percent(share: float | None) -> str:
    """Format a share as a percentage with three significant digits, or "-" if it is unknown."""
    return "-" if share is None else f"{share * 100:.3g}%"


def lacks_cost_data(guard: GuardEvidence) -> bool:
    """Return whether `guard` is the cost guard, and none of the units that it has tested had a cost.

    Return False if the guard has tested no units yet, or if its verdict is "harmful" or "unknown".
    """
    has_cost = guard.tolerance or guard.baseline or guard.candidate or guard.difference
    return guard.name == COST and guard.units > 0 and not has_cost and guard.verdict in ("safe", "undecided")


def guard_remark(guard: GuardEvidence) -> str | None:
    """Return the sentences to show in place of the figures of `guard`, or None if its figures can be shown."""
    if guard.note:
        return f"{guard.note[0].upper()}{guard.note[1:]}."
    if lacks_cost_data(guard):
        progress = "has passed" if guard.verdict == "safe" else "needs more tasks"
        return f"No tested task has a cost. The guard checks only that this stays so, and {progress}."
    return "Not measured yet." if guard.difference is None else None


def evidence_progress(evidence: float, needed: float) -> str:
    """Format how close the e-value `evidence` is to the threshold `needed`, as a percentage.

    An e-value of 1 or less (no evidence) is "0%", and `needed` is "100%". The scale is logarithmic, because the
    logarithm of an e-value grows roughly in proportion to the sample size.
    """
    if evidence >= needed:
        return "100%"
    return f"{math.floor(100 * math.log(max(evidence, 1)) / math.log(needed))}%"


def describe_harm(guard: GuardEvidence, plan: RolloutPlan, sample: str) -> str:
    """Say how the candidate is worse on a guard.

    Args:
        guard: A guard whose verdict is "harmful".
        plan: The rollout's plan.
        sample: How much was tested, such as "40 pairs".
    """
    scale = GuardScale.of(guard, plan)
    # The verdict rests on the strongest evidence so far, so the current interval may still include zero.
    change = f" Over the whole rollout, the change is {scale.interval_text(guard)} (95% interval)."
    interval = change if (guard.low or 0) > 0 else ""
    # The two means cover only the latest traffic share, where an arm may have too few units to show the harm.
    if guard.baseline is None or guard.candidate is None or guard.candidate <= guard.baseline:
        return f"The candidate is worse on {scale.label}, after {sample}.{interval}"
    counts_tasks = scale.kind == "rate" and guard.name in (FAILURES, LATENCY, COST)
    subject = f"the share of {scale.label}" if counts_tasks else scale.label
    levels = f"from {scale.level(guard.baseline)} to {scale.level(guard.candidate)}"
    movement = f"{'fell' if scale.higher_is_better else 'rose'} {levels}{' the usual cost' * (scale.kind == 'cost')}"
    return f"The candidate is worse: {subject} {movement}, after {sample}.{interval}"


def describe_errors(counts: Mapping[str, int], trace_id: str | None) -> str:
    """Return a message that names the most common error types in `counts`, or "" if `counts` is empty.

    If `trace_id` is given, the message points to that trace as an example. The errors' own messages are never included,
    because they may hold user text, which must stay in the traces.
    """
    if not counts:
        return ""
    named = [f"{shorten(kind, 60)} ({count:,})" for kind, count in Counter(counts).most_common(MAX_ERRORS)]
    more = f" and {len(counts) - MAX_ERRORS:,} more" if len(counts) > MAX_ERRORS else ""
    example = f" For an example, run `checkrein trace {trace_id[:12]}`." if trace_id else ""
    return f"Errors: {', '.join(named)}{more}.{example}"


def describe_shadow_errors(pairs: Sequence[ShadowPair]) -> str:
    """Return a sentence that names the candidate's most common errors in a shadow.

    Each of `pairs` is a production task and the candidate's repeat of it. Only repeats that did not complete are
    counted.
    """
    failed = [pair.candidate for pair in pairs if pair.candidate and pair.candidate.status != "completed"]
    counts = Counter(side.error_type or side.status for side in failed)
    return describe_errors(counts, next((side.trace_id for side in failed if side.trace_id), None))
