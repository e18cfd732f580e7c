"""Calls that cost the same for each token, summed before they are priced: thousands of rows, not millions."""

import math
from collections.abc import Iterable

from ..counting import TOKEN_COLUMNS
from ..prices import NO_END, Rate
from ..span import STATUS_ERROR
from .filters import QUARTER_HOUR_NS, Conditions
from .pricing import priced
from .snapshot import Snapshot

# Every test that pricing makes on a call. Among calls that agree in these, cost is linear in the tokens.
_BRANCHES = (
    "input_tokens IS NULL",
    "output_tokens IS NULL",
    "billed_usd IS NULL",
    "recorded_usd > 0",
    f"status_code = {STATUS_ERROR}",
    "coalesce(input_tokens, 0) < coalesce(cache_read_tokens, 0) + coalesce(cache_write_tokens, 0)",
    "cache_write_1h_tokens > coalesce(cache_write_tokens, 0)",
    "reasoning_tokens > coalesce(output_tokens, 0)",
)


def make_lumps(snapshot: Snapshot, rows: str, picked: Conditions, keys: list[str], rates: Iterable[Rate]) -> None:
    """The table `lumps`: like `priced`, but each row stands for `calls` spans within one quarter of an hour.

    `keys` are further columns to keep apart, each as `expression AS name`.
    """
    period_ns, tiers = QUARTER_HOUR_NS, set()
    for rate in rates:
        until_ns = 0 if rate.until_ns == NO_END else rate.until_ns
        period_ns = math.gcd(period_ns, rate.from_ns, until_ns, rate.from_second * 10**9, rate.until_second * 10**9)
        tiers |= {rate.above_tokens, rate.up_to_tokens} - {-1, NO_END}
    tier = " + ".join(["0", *(f"if(input_tokens > {tokens}, 1, 0)" for tokens in tiers)])
    branches = " + ".join(f"if({test}, {1 << bit}, 0)" for bit, test in enumerate(_BRANCHES))
    sums = ", ".join(f"sum({column})::BIGINT AS {column}" for column in TOKEN_COLUMNS)
    summed = f"""(
        SELECT {"".join(f"{key}, " for key in keys)}
            call, price_key, model, purpose, is_top, usage_estimated, truncated,
            start_ns // {period_ns} * {period_ns} AS start_ns, {branches} + (({tier}) << {len(_BRANCHES)}) AS branch,
            count(*) AS calls, coalesce(max(input_tokens), 0) AS size, any_value(status_code) AS status_code, {sums},
            fsum(billed_usd) AS billed_usd, fsum(recorded_usd) AS recorded_usd
        FROM {rows} WHERE {picked.sql} GROUP BY ALL
    )"""
    snapshot.db.execute(f"CREATE TEMP TABLE lumps AS {priced(summed, summed=True)}", picked.parameters)
