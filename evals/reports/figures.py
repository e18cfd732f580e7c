"""Formatting of scores, costs and p-values, shared by all reports."""

from collections.abc import Sequence

from ...core.display import dollars


def score_text(value: float | None, pass_fail: bool) -> str:
    """Format a score, as a percentage if it is a pass rate."""
    if value is None:
        return "-"
    return f"{value:.1%}" if pass_fail else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def cost_text(amount: float | None, notes: Sequence[str]) -> str:
    """Format a dollar `amount` followed by its caveats, `notes`, such as "simulated".

    An `amount` of None gives "unpriced" when `notes` contains that word, and "unknown" when it does not.
    """
    if amount is None:
        return "unpriced" if "unpriced" in notes else "unknown"
    return dollars(amount) + cost_suffix(notes)


def cost_suffix(notes: Sequence[str]) -> str:
    """Return the notes to append to a known cost, such as ` (simulated)`."""
    labels = ["partly unpriced" if note == "unpriced" else note for note in notes]
    return f" ({', '.join(labels)})" if labels else ""


def p_text(p_value: float | None) -> str:
    return "-" if p_value is None else "<0.001" if p_value < 0.001 else f"{p_value:.3f}"
