"""A search's result in words, for the command and the dashboard."""

from .records import DecidingStep, ForkRate


def conclusion(result: DecidingStep) -> str:
    """Return the verdict as a sentence."""
    if result.verdict == "found":
        return f"Step {result.step} of {result.steps} decided the failure."
    if result.verdict == "fails_from_start":
        return "The task fails from the start, so no step decided the failure."
    return "The forks cannot tell which step decided the failure."


def rate_text(rate: ForkRate) -> str:
    """Describe a rate with its counts and its interval."""
    return f"{rate.successes} of {rate.forks} forks succeeded (95% interval {rate.low:.0%} to {rate.high:.0%})"
