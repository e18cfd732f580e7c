"""A token bucket for rate limits.

Its only state is the time at which it will be full again. Times are in seconds, and must all come from the same clock.
"""

from dataclasses import dataclass


@dataclass
class TokenBucket:
    """A token bucket whose balance may go below zero.

    A caller takes its tokens at once and then waits until the debt is repaid, so callers proceed in the order in which
    they came.
    """

    per_minute: float
    size: float = 0  # the burst: how much can be taken without waiting
    full_at: float = 0

    def take(self, amount: float, now: float) -> None:
        self.full_at = max(self.full_at, now)
        self.correct(amount)

    def correct(self, amount: float) -> None:
        """Take `amount` more tokens, to correct an earlier `take`. A negative `amount` gives tokens back."""
        self.full_at += amount * 60 / self.per_minute

    def wait(self, now: float) -> float:
        """Return the seconds until the bucket is no longer overdrawn."""
        return max(self.full_at - self.size * 60 / self.per_minute - now, 0)
