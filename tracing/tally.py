"""Sums over the whole store, in the shape that counters need."""

from dataclasses import dataclass

LABELS = ("agent", "version", "model", "purpose")
LABEL_LENGTH = 100
BUCKET_SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
TOKEN_CLASSES = ("input", "cache_read", "cache_write", "output", "reasoning")
STORED_SPANS = "spans"  # a figure with no labels, which falls only when traces are deleted


@dataclass(frozen=True)
class DailySum:
    """A part of one figure of one day. What is unknown, such as an unpriced model's cost, has no tally."""

    figure: str
    day: int  # since 1970, in UTC
    labels: tuple[str, ...]  # the values of LABELS, empty where there is none
    detail: str  # a status, or the number of a bucket of durations
    value: float
