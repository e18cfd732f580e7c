"""Describing the result of a search for the deciding step in words, for `checkrein why` and the dashboard."""

from ...core.display import plural
from .records import DecidingStep, ForkRate, SearchLimit

_LIMITS: dict[SearchLimit, str] = {
    "max_forks": "The search reached --max-forks.",
    "max_cost": "One more fork could exceed --max-cost.",
    "missing": "Too many forks had no result.",
    "blocked": "Too many forks called a write tool.",
    "interrupted": "The search was interrupted.",
}


def conclusion(result: DecidingStep) -> str:
    """Return the verdict as a sentence."""
    if result.verdict == "found":
        return f"Step {result.step} of {result.steps} decided the failure."
    if result.verdict == "fails_from_start":
        return "The task fails from the start."
    return "The forks cannot tell which step decided the failure."


def rate_text(rate: ForkRate) -> str:
    """Describe a rate with its counts and its interval."""
    return f"{rate.successes} of {rate.forks} forks succeeded (95% interval {rate.low:.0%} to {rate.high:.0%})"


def findings(result: DecidingStep) -> list[str]:
    """Return the sentences that support the verdict."""
    if result.before and result.after:
        return [f"Before the step: {rate_text(result.before)}.", f"After the step: {rate_text(result.after)}."]
    lines = [f"From the start: {rate_text(result.before)}."] if result.before else []
    if result.verdict == "fails_from_start":
        return [*lines, "Running a step again rarely helps. Look at the prompt, the tools, the input and the scorer."]
    if result.stopped_by is None:
        return [*lines, "Forks often succeed even if they keep every step. The agent's code or the scorer varies."]
    likely = ", ".join(map(str, result.likely_steps))
    hint = f"The forks point to step{'s' * (len(result.likely_steps) > 1)} {likely}, but do not prove it."
    return [*lines, _LIMITS[result.stopped_by], *([hint] if likely else [])]


def caveats(result: DecidingStep) -> list[str]:
    """Return sentences that say how many forks had no result, and how many were blocked by a write tool."""
    counts = {
        "had no result, and did not count.": result.missing,
        "called a write tool. The intervals allow for either outcome of those.": result.blocked,
    }
    return [f"{plural(count, 'fork')} {text}" for text, count in counts.items() if count]
