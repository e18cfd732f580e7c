"""The rule of tracing/prices.py in SQL: calls joined to a small table of rates."""

import dataclasses
from collections.abc import Callable, Iterable

import pyarrow as pa

from ..prices import DAY_SECONDS, Rate
from ..savings import FROM_CACHE
from ..span import STATUS_ERROR

_TYPES = {"str": pa.string(), "float": pa.float64(), "int": pa.int64()}
_RATES = pa.schema([("price_key", pa.string()), *((f.name, _TYPES[str(f.type)]) for f in dataclasses.fields(Rate))])
MAY_COST = """call IS NOT NULL
    AND (call = 'model' OR billed_usd IS NOT NULL OR recorded_usd > 0 OR price_key IN (SELECT price_key FROM rates))"""


def rate_table(keys: Iterable[str], rates_of: Callable[[str], list[Rate]]) -> pa.Table:
    return pa.Table.from_pylist([{"price_key": key, **vars(rate)} for key in keys for rate in rates_of(key)], _RATES)


def priced(rows: str, rates: str = "rates", summed: bool = False) -> str:
    """A query for `rows` with the columns cost_usd, cost_source and cache_savings_usd added.

    A `summed` row stands for as many spans as its column `calls` says, the largest of which had `size` input tokens.
    """
    calls, size = ("calls", "size") if summed else ("1", "sent")
    return f"""
        SELECT * EXCLUDE (rate_source, at_rates, has_usage),
            CASE
                WHEN billed_usd IS NOT NULL THEN if(saving LIKE '{FROM_CACHE}%', 'cached', 'billed')
                WHEN rate_source = 'user' THEN 'user'
                WHEN recorded_usd > 0 THEN 'recorded'
                WHEN rate_source IS NOT NULL THEN rate_source
                WHEN call = 'model' THEN if(status_code = {STATUS_ERROR} AND NOT has_usage, 'failed', 'unpriced')
            END AS cost_source,
            coalesce(billed_usd, if(recorded_usd > 0 AND rate_source IS DISTINCT FROM 'user', recorded_usd, at_rates))
                AS cost_usd
        FROM (
            SELECT s.* EXCLUDE (sent, read, written, written_1h, received, reasoned), r.source AS rate_source,
                (greatest(sent - read - written, 0) * r.input + read * r.cache_read
                    + (written - written_1h) * r.cache_write + written_1h * r.cache_write_1h
                    + (received - reasoned) * r.output + reasoned * r.reasoning) / 1e6
                    + {calls} * r.per_call AS at_rates,
                (read * (r.input - r.cache_read) + (written - written_1h) * (r.input - r.cache_write)
                    + written_1h * (r.input - r.cache_write_1h)) / 1e6 AS cache_savings_usd
            FROM (
                SELECT *, input_tokens IS NOT NULL OR output_tokens IS NOT NULL AS has_usage,
                    coalesce(input_tokens, 0) AS sent,
                    coalesce(cache_read_tokens, 0) AS read,
                    coalesce(cache_write_tokens, 0) AS written,
                    least(coalesce(cache_write_1h_tokens, 0), written) AS written_1h,
                    coalesce(output_tokens, 0) AS received,
                    least(coalesce(reasoning_tokens, 0), received) AS reasoned
                FROM {rows}
            ) s
            LEFT JOIN {rates} r ON r.price_key = if(input_tokens IS NOT NULL OR call = 'tool', s.price_key, NULL)
                AND s.start_ns >= r.from_ns AND s.start_ns < r.until_ns
                AND s.start_ns // 1000000000 % {DAY_SECONDS} >= r.from_second
                AND s.start_ns // 1000000000 % {DAY_SECONDS} < r.until_second
                AND {size} > r.above_tokens AND {size} <= r.up_to_tokens
        )
    """


def _spend(number: str) -> str:
    """The fields of `Spend`, over priced rows. A cache count that no call reports is 0 where the input is known."""
    is_charged = "(cost_source <> 'billed' OR cost_usd > 0)"  # a replayed call is billed at nothing, by no provider
    sources = ", ".join(
        f"if(bool_or(cost_source = '{source}' AND {is_charged}), '{source}', NULL)"
        for source in ("billed", "user", "recorded", "list", "simulated")
    )
    return f"""
        coalesce({number} FILTER (call = 'model'), 0) AS llm_calls,
        coalesce({number} FILTER (call = 'tool'), 0) AS tool_calls,
        sum(input_tokens)::BIGINT AS input_tokens,
        coalesce(sum(cache_read_tokens), 0 * sum(input_tokens))::BIGINT AS cache_read_tokens,
        coalesce(sum(cache_write_tokens), 0 * sum(input_tokens))::BIGINT AS cache_write_tokens,
        sum(output_tokens)::BIGINT AS output_tokens,
        coalesce(sum(reasoning_tokens), 0 * sum(output_tokens))::BIGINT AS reasoning_tokens,
        round(fsum(cost_usd), 12) AS cost_usd,
        coalesce({number} FILTER (cost_source = 'unpriced'), 0) AS unpriced_calls,
        coalesce({number} FILTER (usage_estimated), 0) AS estimated_calls,
        coalesce({number} FILTER (cost_source = 'failed'), 0) AS failed_calls,
        round(fsum(cache_savings_usd) FILTER (call = 'model'), 12) AS cache_savings_usd,
        list_filter([{sources}], lambda source: source IS NOT NULL) AS sources
    """


SPEND = _spend("count(*)")
SUMMED_SPEND = _spend("sum(calls)")
