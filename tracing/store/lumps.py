"""Calls that cost the same for each token, summed before they are priced: thousands of rows, not millions."""

from collections.abc import Iterable

from ..prices import Rate
from .filters import Conditions
from .pricing import priced
from .snapshot import Snapshot
from .sums import grain, summed

_ALWAYS_APART = ("call", "price_key", "model", "purpose", "is_top", "usage_estimated", "truncated", "saving", "inexact")


def create_cost_groups(
    snapshot: Snapshot, rows: str, picked: Conditions, keys: list[str], rates: Iterable[Rate]
) -> None:
    """The table `lumps`: like `priced_sums`, but summed across traces too.

    `keys` are further columns to keep apart, each as `expression AS name`.
    """
    period_ns, tiers = grain(rates)
    tier = " + ".join(["0", *(f"if(size > {tokens}, 1, 0)" for tokens in tiers)])
    lumps = summed(f"{rows} WHERE {picked.sql}", [*keys, *_ALWAYS_APART], period_ns, tier)
    with_costs = priced(f"({lumps})", summed=True, explained=True)
    snapshot.db.execute(f"CREATE TEMP TABLE lumps AS {with_costs}", picked.parameters)
