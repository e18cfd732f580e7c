"""A token bucket for rate limits. Its state is the time at which it will be full again, in seconds on any one clock."""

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
        """Adjust an earlier `take` by `amount`, which is negative if too much was taken."""
        self.full_at += amount * 60 / self.per_minute

    def wait(self, now: float) -> float:
        """Return the seconds until the bucket is no longer overdrawn."""
        return max(self.full_at - self.size * 60 / self.per_minute - now, 0)
