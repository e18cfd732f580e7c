"""A token bucket, kept as the moment when it will be full again. Times are seconds on any one clock."""

from dataclasses import dataclass


@dataclass
class TokenBucket:
    """It may be overdrawn, so that those who wait keep their order."""

    per_minute: float
    size: float = 0  # what may be taken at once
    full_at: float = 0

    def take(self, amount: float, now: float) -> None:
        self.full_at = max(self.full_at, now)
        self.correct(amount)

    def correct(self, amount: float) -> None:
        """What was taken earlier turned out to be more by this much, or less."""
        self.full_at += amount * 60 / self.per_minute

    def wait(self, now: float) -> float:
        """Seconds until it is no longer overdrawn."""
        return max(self.full_at - self.size * 60 / self.per_minute - now, 0)
