"""Precomputed token and cost totals for a large segment. Reports read these instead of the spans, to read fewer rows.

Spans are summed into one row only if they agree on every column in `LABELS`, such as the trace, model and user. They
must also have the same price per token under any typical rate.
"""

import math
from collections.abc import Iterable

import pyarrow as pa

from ..cost.rates import EXTRAS, NO_END, Rate
from ..rows import COUNT_COLUMNS
from ..span import LOG, STATUS_ERROR
from . import engine
from .columns import FACTS
from .pricing import HAS_EXTRAS

QUARTER_HOUR_NS = 900 * 10**9
BAND_TOKENS = 8_000  # list prices change only at multiples of this input size

LABELS = (
    *("trace_id", "call", "price_key", "provider", "model", "request_model", "tool", "agent", "version", "user"),
    *("conversation", "env", "purpose", "run", "case", "metadata", "is_top", "usage_estimated", "truncated"),
    *("saving", "is_task", "inexact", "release"),
)
_AMOUNTS = ("billed_usd", "recorded_usd")
_KEPT = (*LABELS, "start_ns", "status_code", "kind", *COUNT_COLUMNS, *_AMOUNTS)
SCHEMA = pa.schema([*map(FACTS.field, _KEPT), ("calls", pa.int64()), ("size", pa.int64())])
AS_SUMS = ", ".join([*(f'"{name}"' for name in _KEPT), "1 AS calls", "coalesce(input_tokens, 0) AS size"])

# Every condition that pricing tests on a call. Calls that agree on all of them can be summed before they are priced,
# because their cost is then linear in the tokens.
_BRANCHES = (
    "input_tokens IS NULL",
    "output_tokens IS NULL",
    "billed_usd IS NULL",
    "recorded_usd > 0",
    f"status_code = {STATUS_ERROR}",
    "coalesce(input_tokens, 0) < coalesce(cache_read_tokens, 0) + coalesce(cache_write_tokens, 0)",
    "cache_write_1h_tokens > coalesce(cache_write_tokens, 0)",
    "reasoning_tokens > coalesce(output_tokens, 0)",
    "cache_write_1h_tokens > 0",
    "output_audio_tokens IS NULL",
    "output_image_tokens IS NULL",
    "kind = 'embedding'",
)
_BRANCHES_OF_EXTRAS = (
    "coalesce(input_audio_tokens, 0) < cache_audio_read_tokens",
    "cache_audio_read_tokens IS NULL",
    *(f"{name} > 0" for name in (*EXTRAS, "cache_read_tokens")),
)


def summed(rows: str, keys: Iterable[str], period_ns: int, tier: str) -> str:
    """Return a query that sums the calls in `rows` into groups that can each be priced at one rate.

    Each input row stands for `calls` spans, of which the largest has `size` input tokens. Rows are grouped by the
    columns `keys`, by time periods of `period_ns`, and by `tier`. `tier` is an SQL expression that maps `size` to a
    price band.
    """
    tests = [f"if({test}, {1 << bit}, 0)" for bit, test in enumerate(_BRANCHES + _BRANCHES_OF_EXTRAS)]
    usual, of_extras = " + ".join(tests[: len(_BRANCHES)]), " + ".join(tests[len(_BRANCHES) :])
    sums = [f"sum({name})::BIGINT AS {name}" for name in ("calls", *COUNT_COLUMNS)]
    return f"""
        SELECT {", ".join(keys)}, start_ns // {period_ns} AS period,
            {usual} + if({HAS_EXTRAS}, {of_extras}, 0) + (({tier})::BIGINT << {len(tests)}) AS branch,
            min(start_ns) AS start_ns, max(size) AS size, any_value(status_code) AS status_code,
            any_value(kind) AS kind,
            {", ".join([*sums, *(f"fsum({name}) AS {name}" for name in _AMOUNTS)])}
        FROM {rows} GROUP BY ALL
    """


def sums_of(finalized: pa.Table) -> pa.Table:
    """Return the content of a segment's sums file, given its finalized rows."""
    spans = f"(SELECT {AS_SUMS} FROM spans WHERE kind <> '{LOG}')"
    query = summed(
        spans, (f'"{name}"' for name in LABELS), QUARTER_HOUR_NS, f"(size + {BAND_TOKENS - 1}) // {BAND_TOKENS}"
    )
    with engine.connect() as db:
        db.register("spans", finalized)
        return db.sql(f"FROM ({query}) ORDER BY trace_id").to_arrow_table().select(SCHEMA.names)


def grain(rates: Iterable[Rate]) -> tuple[int, set[int]]:
    """Return `(period_ns, sizes)`, which say how coarsely calls can be summed and still be priced exactly at `rates`.

    Prices change only at multiples of `period_ns`, which is at most 15 minutes. `sizes` are the input token counts at
    which a price changes.
    """
    period_ns, tiers = QUARTER_HOUR_NS, set()
    for rate in rates:
        until_ns = 0 if rate.until_ns == NO_END else rate.until_ns
        period_ns = math.gcd(period_ns, rate.from_ns, until_ns, rate.from_second * 10**9, rate.until_second * 10**9)
        tiers |= {rate.above_tokens, rate.up_to_tokens} - {-1, NO_END}
    return period_ns, tiers


def are_fine_enough(rates: Iterable[Rate]) -> bool:
    """Return whether the precomputed sums in segments can be priced exactly at these rates.

    They can if prices change only on a quarter hour, and only at input sizes that are multiples of `BAND_TOKENS`.
    """
    period_ns, tiers = grain(rates)
    return period_ns == QUARTER_HOUR_NS and not any(tokens % BAND_TOKENS for tokens in tiers)
