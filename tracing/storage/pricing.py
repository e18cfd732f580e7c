"""The pricing rule of `cost/prices.py` in SQL: calls are joined to a small table of rates."""

import dataclasses
from collections.abc import Callable, Iterable

import pyarrow as pa

from ..cost.rates import DAY_SECONDS, EXTRAS, GAP_CHECKS, INEXACT, Rate
from ..cost.savings import FROM_CACHE
from ..span import STATUS_ERROR

_TYPES = {"str": pa.string(), "float": pa.float64(), "int": pa.int64()}
_RATES = pa.schema([("price_key", pa.string()), *((f.name, _TYPES[str(f.type)]) for f in dataclasses.fields(Rate))])
MAY_COST = """call IS NOT NULL
    AND (call = 'model' OR billed_usd IS NOT NULL OR recorded_usd > 0 OR price_key IN (SELECT price_key FROM rates))"""
HAS_EXTRAS = " OR ".join(f"{name} > 0" for name in EXTRAS)  # rare, so the other calls skip this arithmetic

_GAPS = {check.reason: f"{check.sql} AND r.gaps // {gap.value} % 2 = 1" for gap, check in GAP_CHECKS.items()}
_USUAL_GAPS, _GAPS_OF_EXTRAS = (
    " OR ".join(
        f"({_GAPS[check.reason]})" for check in GAP_CHECKS.values() if set(check.used).isdisjoint(EXTRAS) == usual
    )
    for usual in (True, False)
)
_IS_INEXACT = f"inexact IS NOT NULL OR {_USUAL_GAPS} OR if(has_extras, {_GAPS_OF_EXTRAS}, false)"
_REASONS = ", ".join(["inexact || ', '", *(f"if({test}, '{reason}, ', '')" for reason, test in _GAPS.items())])
_FOR_EXTRAS = """
    (greatest(coalesce(input_audio_tokens, 0) - audio_read, 0) * (r.input_audio - r.input)
        + audio_read * (r.cache_audio_read - r.cache_read)
        + coalesce(output_audio_tokens, 0) * (r.output_audio - r.output)
        + coalesce(input_image_tokens, 0) * (r.input_image - r.input)
        + coalesce(output_image_tokens, 0) * (r.output_image - r.output)) / 1e6
    + coalesce(web_searches, 0) * r.web_search + coalesce(file_searches, 0) * r.file_search
"""


def rate_table(keys: Iterable[str], rates_of: Callable[[str], list[Rate]]) -> pa.Table:
    """Return a table with one row per rate of each price key."""
    return pa.Table.from_pylist([{"price_key": key, **vars(rate)} for key in keys for rate in rates_of(key)], _RATES)


def priced(rows: str, rates: str = "rates", summed: bool = False, explained: bool = False) -> str:
    """Return a query for `rows` with the columns cost_usd, cost_source and cache_savings_usd added.

    Args:
        rows: A table name or a subquery.
        rates: The name of a table from `rate_table`.
        summed: Whether each row is a sum of several spans. The row's column `calls` is then the number of spans, and
            `size` is the largest input token count among them.
        explained: Whether to also add the column why_inexact. It says why a cost is inexact. For an unpriced call, it
            says why the token counts are uncertain, if they are.
    """
    calls, size = ("calls", "size") if summed else ("1", "sent")
    reasons = f"regexp_extract(concat({_REASONS}), '(?s)^(.*), $', 1) AS reasons," if explained else ""
    why = f"CASE cost_source WHEN '{INEXACT}' THEN reasons WHEN 'unpriced' THEN inexact END AS why_inexact,"
    return f"""
        SELECT * EXCLUDE (rate_source, shown_source, at_rates, has_usage{", reasons" * explained}),
            CASE
                WHEN billed_usd IS NOT NULL THEN if(saving LIKE '{FROM_CACHE}%', 'cached', 'billed')
                WHEN rate_source = 'user' THEN shown_source
                WHEN recorded_usd > 0 THEN 'recorded'
                WHEN rate_source IS NOT NULL THEN shown_source
                WHEN call = 'model'
                    THEN if(status_code = {STATUS_ERROR} AND NOT has_usage AND inexact IS NULL, 'failed', 'unpriced')
            END AS cost_source, {why * explained}
            coalesce(billed_usd, if(recorded_usd > 0 AND rate_source IS DISTINCT FROM 'user', recorded_usd, at_rates))
                AS cost_usd
        FROM (
            SELECT s.* EXCLUDE (sent, read, written, written_1h, received, reasoned, audio_read, has_extras),
                r.source AS rate_source, if({_IS_INEXACT}, '{INEXACT}', r.source) AS shown_source, {reasons}
                (greatest(sent - read - written, 0) * r.input + read * r.cache_read
                    + (written - written_1h) * r.cache_write + written_1h * r.cache_write_1h
                    + (received - reasoned) * r.output + reasoned * r.reasoning) / 1e6
                    + if(has_extras, {_FOR_EXTRAS}, 0) + {calls} * r.per_call AS at_rates,
                (read * (r.input - r.cache_read) + (written - written_1h) * (r.input - r.cache_write)
                    + written_1h * (r.input - r.cache_write_1h)
                    + audio_read * (r.input_audio - r.cache_audio_read - r.input + r.cache_read)) / 1e6
                    AS cache_savings_usd
            FROM (
                SELECT *, input_tokens IS NOT NULL OR output_tokens IS NOT NULL AS has_usage,
                    coalesce(input_tokens, 0) AS sent,
                    coalesce(cache_read_tokens, 0) AS read,
                    coalesce(cache_write_tokens, 0) AS written,
                    least(coalesce(cache_write_1h_tokens, 0), written) AS written_1h,
                    coalesce(output_tokens, 0) AS received,
                    least(coalesce(reasoning_tokens, 0), received) AS reasoned,
                    coalesce(cache_audio_read_tokens, 0) AS audio_read, {HAS_EXTRAS} AS has_extras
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
    """Return an SQL select list that aggregates priced rows into the fields of `Spend`.

    `number` is the SQL aggregate that counts calls, such as `count(*)`. If calls report input tokens but none reports
    cache reads or writes, those sums are 0 rather than null.
    """
    is_charged = "(cost_source <> 'billed' OR cost_usd > 0)"  # a replayed call is marked as billed at $0
    sources = ", ".join(
        f"if(bool_or(cost_source = '{source}' AND {is_charged}), '{source}', NULL)"
        for source in ("billed", "user", "recorded", "list", "simulated", INEXACT)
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
        coalesce({number} FILTER (cost_source = '{INEXACT}'), 0) AS inexact_calls,
        coalesce({number} FILTER (cost_source = 'failed'), 0) AS failed_calls,
        round(fsum(cache_savings_usd) FILTER (call = 'model'), 12) AS cache_savings_usd,
        list_filter([{sources}], lambda source: source IS NOT NULL) AS sources
    """


SPEND = _spend("count(*)")
SUMMED_SPEND = _spend("sum(calls)")
