"""Scores, costs and changes as text, the same in every report."""

from collections.abc import Sequence

from ...core.display import dollars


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


def p_text(p_value: float | None) -> str:
    return "-" if p_value is None else "<0.001" if p_value < 0.001 else f"{p_value:.3f}"
