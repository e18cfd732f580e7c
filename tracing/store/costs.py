"""The cost report."""

from typing import Any

from .. import names
from ..prices import price_lines
from ..queries import CostGroup, CostQuery, CostReport, Filter, Spend, UnpricedModel, WhatIf
from .engine import literal
from .filters import KEYS_OF_CALLS, TIME_KEYS, Conditions, key_sql, on_calls
from .pricing import SPEND, priced, rate_table
from .snapshot import Snapshot
from .task_costs import per_task

_ON_THE_SIDE = f"purpose IN {names.SIDE_PURPOSES}"
_WHAT_IF = "round(fsum(what_if_usd), 12) AS what_if_usd"


def cost_report(snapshot: Snapshot, query: CostQuery) -> CostReport:
    zone = query.filter.time_zone
    spans = on_calls(snapshot, query.filter)
    everyone, agents, picked = _rows_that_count(spans, query.filter)
    rows = _with_what_if(snapshot, query.what_if)
    (total,) = snapshot.rows(
        f"""
        SELECT count(DISTINCT trace_id) AS traces, {SPEND}, {_WHAT_IF},
            count(*) FILTER (call = 'model' AND what_if_usd IS NULL AND cost_source != 'failed') AS without_usage
        FROM {rows} WHERE {picked.sql}
        """,
        picked.parameters,
    )
    what_if = WhatIf(query.what_if or "", total.pop("what_if_usd"), total.pop("without_usage"))
    (truncated,) = snapshot.rows(f"SELECT count(*) AS n FROM priced WHERE truncated AND {spans.sql}", spans.parameters)
    return CostReport(
        total=Spend(**total),
        groups=_groups(snapshot, rows, picked, query.by, zone) if query.by else [],
        apart=[] if picked is everyone else _groups(snapshot, rows, everyone.and_also(_ON_THE_SIDE), ["purpose"], zone),
        unpriced=_unpriced(snapshot, picked) if total["unpriced_calls"] else [],
        truncated_spans=truncated["n"],
        per_task=per_task(snapshot, agents, query.success) if query.per_task else None,
        what_if=what_if if query.what_if else None,
    )


def cost_groups(snapshot: Snapshot, query: CostQuery) -> list[CostGroup]:
    *_, picked = _rows_that_count(on_calls(snapshot, query.filter), query.filter)
    return _groups(snapshot, _with_what_if(snapshot, query.what_if), picked, query.by, query.filter.time_zone)


def _rows_that_count(spans: Conditions, wanted: Filter) -> tuple[Conditions, Conditions, Conditions]:
    """Everyone's, the agent's, and of those two the ones in the sums: within runs, the agent's."""
    everyone = spans.and_also("call IS NOT NULL OR is_top")
    agents = everyone if "purpose" in wanted.where else everyone.and_also(f"NOT {_ON_THE_SIDE}")
    return everyone, agents, everyone if wanted.run is None and "run" not in wanted.where else agents


def _with_what_if(snapshot: Snapshot, model: str | None) -> str:
    """`priced` with what_if_usd: a model call's cost at the rates of `model`, and a tool call's as it is."""
    if not model:
        return "(SELECT *, NULL::DOUBLE AS what_if_usd FROM priced)"
    key = snapshot.prices.key_of_model(model)
    snapshot.db.register("other_rates", rate_table([key], snapshot.prices.rates))
    moved = f"""(
        SELECT * EXCLUDE (cost_usd, cost_source, cache_savings_usd)
            REPLACE ({literal(key)} AS price_key, NULL::DOUBLE AS billed_usd, NULL::DOUBLE AS recorded_usd),
            cost_usd AS real_usd, cost_source AS real_source, cache_savings_usd AS real_savings
        FROM priced
    )"""
    return f"""(
        SELECT * REPLACE (real_usd AS cost_usd, real_source AS cost_source, real_savings AS cache_savings_usd),
            if(call = 'model', repriced.cost_usd, real_usd) AS what_if_usd
        FROM ({priced(moved, "other_rates")}) repriced
    )"""


def _groups(snapshot: Snapshot, rows: str, picked: Conditions, keys: list[str], zone: str) -> list[CostGroup]:
    """Time keys go in order, and the rest dearest first."""
    columns = ", ".join(f"{key_sql(key, zone)} AS key_{number}" for number, key in enumerate(keys))
    aliases = [f"key_{number}" for number in range(len(keys))]
    times = [alias for alias, key in zip(aliases, keys, strict=True) if key in TIME_KEYS]
    if not set(keys).isdisjoint(KEYS_OF_CALLS):  # a task's own span, or a free tool, is no group of a model
        picked = picked.and_also("call IS NOT NULL" if "tool" in keys else "call = 'model' OR cost_usd IS NOT NULL")
    found = snapshot.rows(
        f"""
        SELECT {columns}, count(DISTINCT trace_id) AS traces, {SPEND}, {_WHAT_IF} FROM {rows} WHERE {picked.sql}
        GROUP BY {", ".join(aliases)} ORDER BY {", ".join([*times, "cost_usd DESC NULLS LAST", *aliases])}
        """,
        picked.parameters,
    )
    return [_group([row.pop(alias) for alias in aliases], row) for row in found]


def _group(values: list[str | None], sums: dict[str, Any]) -> CostGroup:
    return CostGroup(key=values if len(values) > 1 else values[0], **sums)


def _unpriced(snapshot: Snapshot, picked: Conditions) -> list[UnpricedModel]:
    rows = snapshot.rows(
        f"""
        SELECT model, count(*) AS calls,
            count(*) FILTER (input_tokens IS NULL AND output_tokens IS NULL) AS calls_without_usage
        FROM priced WHERE {picked.sql} AND cost_source = 'unpriced' GROUP BY model ORDER BY calls DESC, model
        """,
        picked.parameters,
    )
    for row in rows:
        if row["model"] and row["calls"] > row["calls_without_usage"]:
            row["price_lines"] = price_lines(row["model"])
    return [UnpricedModel(**row) for row in rows]
