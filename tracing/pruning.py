"""What to delete, and what was deleted."""

from dataclasses import dataclass, field

from ..core.errors import CheckreinError


@dataclass(frozen=True)
class PruneRequest:
    """Whole traces, for which every part that is given holds."""

    before_ns: int | None = None  # their last span ended before this
    trace_ids: list[str] = field(default_factory=list)  # or the first digits of each
    users: list[str] = field(default_factory=list)  # of any of their spans
    content_only: bool = False

    def __post_init__(self) -> None:
        if self.before_ns is None and not self.trace_ids and not self.users:
            raise CheckreinError("Say what to prune: give --before, --trace or --user.")

    @property
    def is_by_age_alone(self) -> bool:
        return not (self.users or self.trace_ids)


@dataclass(frozen=True)
class PruneResult:
    trace_ids: list[str]
    spans: int
    scores: int  # with `content_only`, those that lose a comment
    runs: list[str]  # that some of the traces belong to
