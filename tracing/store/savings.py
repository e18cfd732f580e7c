"""What the cache, routes and the cascade saved, worked out from the lumps alone."""

import pyarrow as pa

from ..counting import COUNT_COLUMNS
from ..prices import INEXACT
from ..queries import Saving
from ..savings import BILL_COLUMNS, decode_saving
from .pricing import priced
from .snapshot import Snapshot

_MARKS = pa.schema(
    [(name, pa.string()) for name in ("mark", "way", "key", "doubted")]
    + [("has_bill", pa.bool_())]
    + [(name, pa.float64()) for name in BILL_COLUMNS]
)
_USAGE = ", ".join(f"if(has_bill, m.{name} * calls, l.{name}) AS {name}" for name in COUNT_COLUMNS)


def savings(snapshot: Snapshot, picked: str) -> list[Saving]:
    """Each marked call is priced again as the call that it stood in for."""
    marked = f"(FROM lumps WHERE saving IS NOT NULL AND call IS NOT NULL AND {picked})"
    marks = []
    for row in snapshot.rows(f"SELECT DISTINCT saving FROM {marked}"):
        if mark := decode_saving(row["saving"]):
            way, key, bill = mark
            labels = {"mark": row["saving"], "way": way, "key": key, "has_bill": bill is not None}
            marks.append((bill or {}) | labels | {"doubted": INEXACT if INEXACT in (bill or {}) else None})
    if not marks:
        return []
    snapshot.db.register("marks", pa.Table.from_pylist(marks, _MARKS))
    instead = f"""(
        SELECT way, calls, call, kind, start_ns, status_code, NULL::VARCHAR AS saving, key AS price_key, {_USAGE},
            if(has_bill, m.doubted, l.inexact) AS inexact, l.cost_source AS paid_source,
            if(has_bill, coalesce(m.input_tokens, 0), l.size) AS size, l.cost_usd AS paid_usd,
            m.billed_usd * calls AS billed_usd, m.recorded_usd * calls AS recorded_usd
        FROM {marked} l JOIN marks m ON saving = mark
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
