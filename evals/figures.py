"""Scores, costs and changes as text, the same in every report."""

from collections.abc import Sequence

from ..core.display import dollars, duration
from .comparing.metric import Metric


def score_text(value: float | None, pass_fail: bool) -> str:
    if value is None:
        return "-"
    return f"{value:.1%}" if pass_fail else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def cost_text(amount: float | None, notes: Sequence[str]) -> str:
    if amount is None:
        return "unpriced" if "unpriced" in notes else "unknown"
    return dollars(amount) + cost_suffix(notes)


def cost_suffix(notes: Sequence[str]) -> str:
    """What to say after a cost that is known, such as ` (simulated)`."""
    marks = ["partly unpriced" if note == "unpriced" else note for note in notes]
    return f" ({', '.join(marks)})" if marks else ""


def level_text(metric: Metric, value: float | None, cost_notes: Sequence[str] = ()) -> str:
    if metric.kind == "cost":
        return cost_text(value, cost_notes)
    return duration(value) if metric.kind == "latency" else score_text(value, metric.pass_fail)


def change_text(metric: Metric, change: float | None) -> str:
    """A difference or a ratio, with its sign and without the unit of a pass rate."""
    if change is None:
        return "-"
    if metric.scale == "ratio":
        return f"{change - 1:+z,.{0 if abs(change - 1) >= 1 else 1}%}"
    sign = "-" if change < 0 else "+"
    if metric.kind == "cost":
        return sign + dollars(abs(change))
    return sign + (f"{abs(change) * 100:.1f}" if metric.pass_fail else score_text(abs(change), False))


def size_text(metric: Metric, change: float) -> str:
    """How large a change in a score is, such as `5 points`."""
    if not metric.pass_fail:
        return score_text(abs(change), False)
    points = f"{abs(change) * 100:.1f}".removesuffix(".0")
    return f"{points} point" + ("" if points == "1" else "s")


def p_text(p_value: float | None) -> str:
    return "-" if p_value is None else "<0.001" if p_value < 0.001 else f"{p_value:.3f}"
