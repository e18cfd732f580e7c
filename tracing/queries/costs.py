"""The cost report.

Calls with the same price per token are summed into the table `cost_groups` before pricing, so the report works on
thousands of rows rather than millions.
"""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from .. import names
from ..cost.prices import price_lines
from ..cost.rates import INEXACT, Rate
from ..cost.savings import BILL_COLUMNS, decode_saving
from ..rows import COUNT_COLUMNS
from ..storage.engine import literal
from ..storage.pricing import MAY_COST, SUMMED_SPEND, priced, rate_table
from ..storage.snapshot import Snapshot
from ..storage.sums import QUARTER_HOUR_NS, grain, summed
from .filters import KEYS_OF_CALLS, TIME_KEYS, Conditions, call_conditions, key_sql, period_end, score_outcomes
from .records import (
    CostGroup,
    CostQuery,
    CostReport,
    InexactCalls,
    PerTask,
    Saving,
    ScoreBound,
    Spend,
    TaskCost,
    UnpricedModel,
    WhatIf,
)

_ALWAYS_GROUPED_BY = (
    "call",
    "price_key",
    "model",
    "purpose",
    "is_top",
    "usage_estimated",
    "truncated",
    "saving",
    "inexact",
)

_SAVING_SCHEMA = pa.schema(
    [(name, pa.string()) for name in ("encoded", "way", "key", "inexact_reason")]
    + [("has_bill", pa.bool_())]
    + [(name, pa.float64()) for name in BILL_COLUMNS]
)
_USAGE = ", ".join(f"if(has_bill, m.{name} * calls, l.{name}) AS {name}" for name in COUNT_COLUMNS)

MOST_EXPENSIVE_TASKS = 5
_COMPLETED = """
    SELECT trace_id, status = 'completed' AS holds FROM facts
    WHERE is_top AND status NOT IN ('suspended', 'incomplete')
"""

_WAS_REPLAYED = f"purpose IN {(names.REPLAY, names.SHADOW)} AND coalesce(billed_usd, 1) = 0"
_COUNTS = f"(call IS NOT NULL AND NOT ({_WAS_REPLAYED}) OR is_top)"  # the spans that a report counts
_IS_NO_FREE_TOOL = "(call = 'model' OR coalesce(billed_usd, 1) <> 0)"  # a call that did not run is billed as 0
_HAS_SIDE_PURPOSE = f"purpose IN {names.SIDE_PURPOSES}"
_SUMS = f"{SUMMED_SPEND}, round(fsum(what_if_usd), 12) AS what_if_usd"


class Costs:
    """Builds the cost report for one `CostQuery`.

    The constructor sums the matching calls into the temporary table `cost_groups`, from which most figures come. The
    spans are read again only to count traces, and for the costs per task.
    """

    def __init__(self, snapshot: Snapshot, query: CostQuery) -> None:
        wanted, prices = query.filter, snapshot.prices
        self._snapshot, self._query, self._spans = snapshot, query, call_conditions(snapshot, wanted)
        self._rows = "priced_sums" if "source" in (*query.by, *wanted.where) else "sums"
        self._agents = _COUNTS if "purpose" in wanted.where else f"{_COUNTS} AND NOT {_HAS_SIDE_PURPOSE}"
        self._is_of_runs = wanted.run is not None or "run" in wanted.where
        self._selected = self._agents if self._is_of_runs else _COUNTS  # a run's total is the agent's alone
        self._keys = {f"key_{place}": key for place, key in enumerate(query.by)}
        other = [prices.key_of_model(query.what_if)] if query.what_if else []
        rates = [rate for key in other for rate in prices.rates(key)]
        snapshot.create_sum_views(wanted.since_ns, period_end(snapshot, wanted), rates=rates)
        create_cost_groups(
            snapshot, self._rows, self._spans, self._columns(self._keys, of_time=False), [*snapshot.rates(), *rates]
        )
        self._cost_groups = self._with_what_if(*other)

    def report(self) -> CostReport:
        snapshot, query = self._snapshot, self._query
        (total,) = snapshot.rows(f"""
            SELECT {_SUMS},
                sum(calls) FILTER (call = 'model' AND what_if_usd IS NULL AND cost_source != 'failed') AS without_usage,
                sum(calls) FILTER (what_if_source = 'inexact') AS what_if_inexact
            FROM {self._cost_groups} WHERE {self._selected}
        """)
        without_usage, inexact = total.pop("without_usage") or 0, total.pop("what_if_inexact") or 0
        what_if = WhatIf(query.what_if or "", total.pop("what_if_usd"), without_usage, inexact_calls=inexact)
        (truncated,) = snapshot.rows("SELECT sum(calls) AS spans FROM cost_groups WHERE truncated")
        tasks = self._spans.and_also(self._agents)
        if "purpose" not in query.filter.where:  # a replay costs nothing, and is not one of the agent's tasks
            tasks = tasks.and_also(f"purpose <> '{names.REPLAY}'")
        has_apart = self._is_of_runs and self._agents != _COUNTS
        return CostReport(
            total=Spend(traces=self._traces({}, self._selected)[()], **total),
            groups=self.groups() if query.by else [],
            apart=self._groups({"purpose": "purpose"}, f"{_COUNTS} AND {_HAS_SIDE_PURPOSE}") if has_apart else [],
            unpriced=self._unpriced() if total["unpriced_calls"] else [],
            truncated_spans=truncated["spans"] or 0,
            per_task=per_task(snapshot, tasks, query.success) if query.per_task else None,
            what_if=what_if if query.what_if else None,
            savings=savings(snapshot, self._selected),
            inexact=self._inexact() if total["inexact_calls"] or total["unpriced_calls"] else [],
        )

    def groups(self) -> list[CostGroup]:
        selected, keys = self._selected, self._query.by
        if not set(keys).isdisjoint(KEYS_OF_CALLS):  # a task's own span or a free tool must not form a group
            selected += " AND call IS NOT NULL" if "tool" in keys else f" AND {MAY_COST} AND {_IS_NO_FREE_TOOL}"
        return self._groups(self._keys, selected)

    def _groups(self, keys: dict[str, str], selected: str) -> list[CostGroup]:
        """Return the cost report's rows: the tokens and cost for each combination of values of the grouping `keys`.

        If the report is grouped by hour, day or month, the rows are sorted by that first. They are then sorted by cost,
        highest first.
        """
        times = [name for name, key in keys.items() if key in TIME_KEYS]
        columns = [*self._columns(keys, of_time=True), *(name for name in keys if name not in times)]
        found = self._snapshot.rows(f"""
            SELECT {", ".join(columns)}, {_SUMS} FROM {self._cost_groups} WHERE {selected}
            GROUP BY {", ".join(keys)} ORDER BY {", ".join([*times, "cost_usd DESC NULLS LAST", *keys])}
        """)
        traces = self._traces(keys, selected) if found and "trace" not in keys.values() else {}
        groups = []
        for row in found:
            values = [row.pop(name) for name in keys]
            key = values if len(values) > 1 else values[0]
            groups.append(CostGroup(key=key, traces=traces.get(tuple(values), 1), **row))
        return groups

    def _traces(self, keys: dict[str, str], selected: str) -> dict[tuple[Any, ...], int]:
        """Return the number of traces in each group, by the group's key values.

        Formatting a time in a time zone is slow, so it is done once for each 15-minute interval instead of for each
        span.
        """
        rows, times = self._rows, self._columns(keys, of_time=True)
        if times:
            quarter = f"start_ns // {QUARTER_HOUR_NS}"
            quarters = f"SELECT DISTINCT {quarter} AS quarter, {', '.join(times)} FROM cost_groups"
            rows += f" JOIN ({quarters}) ON quarter = {quarter}"
        columns = [name if key in TIME_KEYS else key_sql(key, "UTC") for name, key in keys.items()]
        query = f"""
            SELECT {", ".join([*columns, "count(DISTINCT trace_id)"])} FROM {rows}
            WHERE {self._spans.sql} AND {selected} GROUP BY ALL
        """
        return {row[:-1]: row[-1] for row in self._snapshot.db.execute(query, self._spans.parameters).fetchall()}

    def _columns(self, keys: dict[str, str], of_time: bool) -> list[str]:
        zone = self._query.filter.time_zone
        return [f"{key_sql(key, zone)} AS {name}" for name, key in keys.items() if (key in TIME_KEYS) == of_time]

    def _with_what_if(self, key: str | None = None) -> str:
        """Return a subquery for `cost_groups` with the extra columns what_if_usd and what_if_source.

        what_if_usd is what the model calls would cost at the rates of the price key `key`. Tool calls keep their real
        cost. Without `key`, both columns are null.
        """
        if key is None:
            return "(SELECT *, NULL::DOUBLE AS what_if_usd, NULL::VARCHAR AS what_if_source FROM cost_groups)"
        self._snapshot.db.register("other_rates", rate_table([key], self._snapshot.prices.rates))
        moved = f"""(
            SELECT * EXCLUDE (cost_usd, cost_source, cache_savings_usd)
                REPLACE ({literal(key)} AS price_key, NULL::DOUBLE AS billed_usd, NULL::DOUBLE AS recorded_usd),
                cost_groups AS real
            FROM cost_groups
        )"""
        return f"""(
            SELECT unnest(real), if(call = 'model', cost_usd, real.cost_usd) AS what_if_usd,
                cost_source AS what_if_source
            FROM ({priced(moved, "other_rates", summed=True)})
        )"""

    def _inexact(self) -> list[InexactCalls]:
        rows = self._snapshot.rows(f"""
            SELECT model, why_inexact AS reasons, sum(calls) AS calls, round(fsum(cost_usd), 12) AS cost_usd
            FROM cost_groups WHERE {self._selected} AND why_inexact IS NOT NULL
            GROUP BY model, why_inexact, cost_source ORDER BY 3 DESC, 1, 2, 4
        """)
        return [InexactCalls(**row | {"reasons": row["reasons"].split(", ")}) for row in rows]

    def _unpriced(self) -> list[UnpricedModel]:
        rows = self._snapshot.rows(f"""
            SELECT model, sum(calls) AS calls,
                sum(if(input_tokens IS NULL, calls, 0)) AS calls_without_usage
            FROM cost_groups WHERE {self._selected} AND cost_source = 'unpriced' GROUP BY model ORDER BY 2 DESC, model
        """)
        for row in rows:
            if row["model"] and row["calls"] > row["calls_without_usage"]:
                row["price_lines"] = price_lines(row["model"])
        return [UnpricedModel(**row) for row in rows]


def create_cost_groups(
    snapshot: Snapshot, rows: str, selected: Conditions, keys: list[str], rates: Iterable[Rate]
) -> None:
    """Create the temporary table `cost_groups`, with the summed tokens and costs of the `rows` that match `selected`.

    Calls are summed if they have the same price per token, even across traces. `keys` are further columns to group by,
    each written as `expression AS name`.
    """
    period_ns, tiers = grain(rates)
    tier = " + ".join(["0", *(f"if(size > {tokens}, 1, 0)" for tokens in tiers)])
    cost_groups = summed(f"{rows} WHERE {selected.sql}", [*keys, *_ALWAYS_GROUPED_BY], period_ns, tier)
    with_costs = priced(f"({cost_groups})", summed=True, explained=True)
    snapshot.db.execute(f"CREATE TEMP TABLE cost_groups AS {with_costs}", selected.parameters)


def savings(snapshot: Snapshot, selected: str) -> list[Saving]:
    """Return the money saved by the response cache, by routing, and by cascades (trying a cheap model first).

    Each saving is computed by pricing the call that was avoided.
    """
    with_saving = f"(FROM cost_groups WHERE saving IS NOT NULL AND call IS NOT NULL AND {selected})"
    decoded = []
    for row in snapshot.rows(f"SELECT DISTINCT saving FROM {with_saving}"):
        if saving := decode_saving(row["saving"]):
            way, key, bill = saving
            labels = {"encoded": row["saving"], "way": way, "key": key, "has_bill": bill is not None}
            decoded.append((bill or {}) | labels | {"inexact_reason": INEXACT if INEXACT in (bill or {}) else None})
    if not decoded:
        return []
    snapshot.db.register("decoded", pa.Table.from_pylist(decoded, _SAVING_SCHEMA))
    instead = f"""(
        SELECT way, calls, call, kind, start_ns, status_code, NULL::VARCHAR AS saving, key AS price_key, {_USAGE},
            if(has_bill, m.inexact_reason, l.inexact) AS inexact, l.cost_source AS paid_source,
            if(has_bill, coalesce(m.input_tokens, 0), l.size) AS size, l.cost_usd AS paid_usd,
            m.billed_usd * calls AS billed_usd, m.recorded_usd * calls AS recorded_usd
        FROM {with_saving} l JOIN decoded m ON saving = encoded
    )"""
    rows = snapshot.rows(f"""
        SELECT way, sum(calls) AS calls, round(fsum(saved), 12) AS saved_usd,
            coalesce(sum(calls) FILTER (saved IS NULL), 0) AS unpriced_calls,
            coalesce(sum(calls) FILTER (cost_source = 'inexact' OR paid_source = 'inexact'), 0) AS inexact_calls,
            coalesce(sum(calls) FILTER (price_key IS NULL), 0) AS rejected_calls
        FROM (SELECT *, if(price_key IS NULL, 0, cost_usd) - paid_usd AS saved FROM ({priced(instead, summed=True)}))
        GROUP BY way ORDER BY way
    """)
    return [Saving(**row) for row in rows]


def per_task(snapshot: Snapshot, selected: Conditions, success: ScoreBound | None) -> PerTask:
    """Return statistics of the cost per task and per successful task."""
    snapshot.db.execute(
        f"""
        CREATE TEMP TABLE task_costs AS
        SELECT trace_id, round(fsum(cost_usd), 12) AS cost_usd, sum(if(call = 'model', calls, 0))::BIGINT AS llm_calls,
            sum(if(cost_source = 'unpriced', calls, 0))::BIGINT AS unpriced_calls,
            sum(if(usage_estimated, calls, 0))::BIGINT AS estimated_calls,
            sum(if(cost_source = 'inexact', calls, 0))::BIGINT AS inexact_calls,
            bool_or(cost_source = 'simulated') IS TRUE AS simulated
        FROM priced_sums WHERE {selected.sql} AND call IS NOT NULL GROUP BY trace_id
        """,
        selected.parameters,
    )
    (figures,) = snapshot.rows(f"""
        SELECT count(*) AS tasks, (SELECT count(*) FROM task_costs WHERE unpriced_calls > 0) AS unpriced_tasks,
            count(*) FILTER (inexact_calls > 0) AS inexact_tasks,
            round(favg(cost_usd), 12) AS mean_usd, round(median(cost_usd), 12) AS median_usd,
            round(quantile_cont(cost_usd, 0.95), 12) AS p95_usd,
            count(holds) AS decided_tasks, count(*) FILTER (holds) AS successes,
            round(fsum(cost_usd) FILTER (holds IS NOT NULL) / nullif(successes, 0), 12) AS per_success_usd
        FROM task_costs LEFT JOIN ({score_outcomes(snapshot, success) if success else _COMPLETED}) USING (trace_id)
        WHERE cost_usd IS NOT NULL AND unpriced_calls = 0
    """)
    dearest = snapshot.rows(f"""
        SELECT costly.*, coalesce(agent, name) AS agent, status
        FROM (FROM task_costs WHERE cost_usd > 0 ORDER BY cost_usd DESC, trace_id LIMIT {MOST_EXPENSIVE_TASKS}) costly
        JOIN facts USING (trace_id) WHERE is_top ORDER BY cost_usd DESC, trace_id
    """)
    return PerTask(**figures, dearest=[TaskCost(**row) for row in dearest])
