"""The cost report."""

from .. import names
from ..queries import CostGroup, CostQuery, CostReport, Spend, UnpricedModel
from .filters import TIME_KEYS, Conditions, key_sql, on_calls
from .pricing import SPEND
from .snapshot import Snapshot

_ON_THE_SIDE = f"purpose IN {names.SIDE_PURPOSES}"


def cost_report(snapshot: Snapshot, query: CostQuery) -> CostReport:
    zone = query.filter.time_zone
    picked = on_calls(snapshot, query.filter)
    picked.add("call IS NOT NULL OR is_top")
    apart = []
    if query.filter.run is not None and "purpose" not in query.filter.where:
        apart = _groups(snapshot, Conditions([*picked.parts, _ON_THE_SIDE], picked.parameters), ["purpose"], zone)
        picked.add(f"NOT {_ON_THE_SIDE}")
    (total,) = snapshot.rows(
        f"SELECT count(DISTINCT trace_id) AS traces, {SPEND} FROM priced WHERE {picked.sql}", picked.parameters
    )
    return CostReport(
        total=Spend(**total),
        groups=_groups(snapshot, picked, query.by, zone) if query.by else [],
        apart=apart,
        unpriced=_unpriced(snapshot, picked) if total["unpriced_calls"] else [],
    )


def _groups(snapshot: Snapshot, picked: Conditions, keys: list[str], zone: str) -> list[CostGroup]:
    """Time keys go in order, and the rest dearest first."""
    columns = ", ".join(f"{key_sql(key, zone)} AS key_{number}" for number, key in enumerate(keys))
    aliases = [f"key_{number}" for number in range(len(keys))]
    times = [alias for alias, key in zip(aliases, keys, strict=True) if key in TIME_KEYS]
    rows = snapshot.rows(
        f"""
        SELECT {columns}, count(DISTINCT trace_id) AS traces, {SPEND} FROM priced WHERE {picked.sql}
        GROUP BY {", ".join(aliases)} ORDER BY {", ".join([*times, "cost_usd DESC NULLS LAST", *aliases])}
        """,
        picked.parameters,
    )
    groups = []
    for row in rows:
        values = [row.pop(alias) for alias in aliases]
        if row["llm_calls"] or row["cost_usd"] is not None or None not in values:
            groups.append(CostGroup(key=values if len(keys) > 1 else values[0], **row))
    return groups


def _unpriced(snapshot: Snapshot, picked: Conditions) -> list[UnpricedModel]:
    rows = snapshot.rows(
        f"""
        SELECT model, count(*) AS calls,
            count(*) FILTER (input_tokens IS NULL AND output_tokens IS NULL) AS calls_without_usage
        FROM priced WHERE {picked.sql} AND cost_source = 'unpriced' GROUP BY model ORDER BY calls DESC, model
        """,
        picked.parameters,
    )
    return [UnpricedModel(**row) for row in rows]
