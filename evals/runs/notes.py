"""What a report says about a run that could stop early, or that reused trials."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from ...core.display import plural, shorten
from .trial import RunInfo, Trial

if TYPE_CHECKING:
    from ..statistics.early_stopping import Sampling

_AGE_UNITS = {"day": 86_400, "hour": 3_600, "minute": 60, "second": 1}


def stopping_notes(sampling: Sampling, skipped: int, cases: int) -> list[str]:
    """Return a report's notes on `--until-decided`: how many cases ran, and how that affects the statistics."""
    if sampling == "fixed":
        return []
    if sampling == "complete" or not skipped:
        return ["Intervals and p-values allow for an early stop by --until-decided, so the intervals are wider."]
    return [
        f"Stopped by --until-decided after {cases - skipped:,} of {plural(cases, 'case')}. Intervals and p-values "
        "allow for that, but an early stop tends to overstate a change. "
        "To run the rest, give the same command with --resume in place of --until-decided."
    ]


def reuse_notes(info: RunInfo, trials: Sequence[Trial]) -> list[str]:
    """Say how many of a run's trials were reused, where they came from, and how old they were."""
    reused = [trial for trial in trials if trial.reused_from]
    if not reused:
        return []
    times = {trial.reused_ns or 0 for trial in reused}
    sources = shorten(", ".join(dict.fromkeys(str(trial.reused_from) for trial in reused)), 120)
    age = ("up to " if len(times) > 1 else "") + age_text(info.created_ns - min(times))
    return [
        f"{info.name} reused {len(reused):,} of its {plural(len(trials), 'trial')} from {sources}. They were {age} old "
        f"({datetime.fromtimestamp(min(times) / 1e9):%Y-%m-%d %H:%M}), and their latency is left out."
    ]


def age_text(nanoseconds: int) -> str:
    """Format an age in its largest whole unit, such as "3 days"."""
    seconds = max(nanoseconds // 10**9, 1)
    return next(plural(seconds // size, unit) for unit, size in _AGE_UNITS.items() if seconds >= size)
