"""Token counts of one model call."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Usage:
    """Input includes cache reads and writes, and output includes reasoning. None is unknown."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    cache_write_1h_tokens: int | None = None  # the share of the writes that lives for an hour
    reasoning_tokens: int | None = None
    estimated: bool = False
