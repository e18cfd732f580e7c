"""A rollout's figures in words."""

from collections import Counter
from collections.abc import Mapping

from ..core.display import shorten

MAX_ERRORS = 3


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share * 100:.3g}%"


def points(difference: float | None) -> str:
    return "-" if difference is None else f"{difference * 100:+.1f}"


def describe_errors(counts: Mapping[str, int], trace_id: str | None) -> str:
    """Name the commonest types of error, and a trace that has one. Messages stay in the traces, with all user text."""
    if not counts:
        return ""
    named = [f"{shorten(kind, 60)} ({count:,})" for kind, count in Counter(counts).most_common(MAX_ERRORS)]
    more = f" and {len(counts) - MAX_ERRORS:,} more" if len(counts) > MAX_ERRORS else ""
    example = f" For an example, run `checkrein trace {trace_id[:12]}`." if trace_id else ""
    return f"The errors: {', '.join(named)}{more}.{example}"
