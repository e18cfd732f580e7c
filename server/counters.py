"""Prometheus counters that are computed from the store's daily sums. They start at zero, and never decrease.

Counting spans as they arrive would count duplicates, and parents that repeat their children's tokens. The store's sums
avoid both, but they decrease when traces are pruned, which Prometheus would read as a restart and a burst of work.
So the catalog keeps what has been counted for each day, and `Counters` adds only that day's growth. The counts of
pruned traces move to a separate row, so that the day's later growth is counted in full.

Prometheus sees only the differences between samples, so it never counts the first value of a series. The labels come
from traces and cannot be declared in advance. So `NewSeries` gives each scraper 0 once, and then the real value.
"""

import json
import logging
import math
import sqlite3
import time
from collections import defaultdict

from prometheus_client.core import Metric
from prometheus_client.samples import Sample
from starlette.requests import Request

from ..core.backend import use
from ..core.errors import CheckreinError
from ..core.jsontext import to_stable_json
from ..core.service import Service, operation
from ..core.workspace import current_workspace
from ..tracing.queries.records import LABELS, STORED_SPANS, DailySum
from ..tracing.store import Store

MAX_DAILY_LABEL_SETS = 200  # a day's further label sets are counted under OTHER
MAX_LABEL_SETS = 500  # only this many are exported, the most recently used
OTHER = ("(other)",) * len(LABELS)
_ROUNDING = 1e-10
_PRUNED_DAY = -1  # the value of `day` in the rows that hold the counts of pruned traces
NEW_SERIES_NS = 300 * 10**9  # how long a series is new. Prometheus needs scrapes closer together than this.
_CUMULATIVE = ("counter", "histogram")
_FIRST_SCRAPE = ""  # the key of a row that records that the workspace was scraped, even if it had no series

Labels = tuple[str, ...]

logger = logging.getLogger("checkrein.server")


class Counters(Service):
    """The counters of /metrics, kept in the catalog's `tallies` table."""

    @operation("read")
    def totals(self) -> list[tuple[str, Labels, str, float]]:
        """Bring the counters up to date with the store, and return their totals over all days.

        Each total is `(figure, labels, detail, value)`. `figure` names the quantity that is counted, `labels` holds the
        values of its Prometheus labels, and `detail` subdivides it, as by status or histogram bucket.
        """
        days = defaultdict(list)
        for tally in use(Store).daily_sums():
            days[tally.day].append(tally)
        with self.catalog.write() as db:
            for day, daily_sums in days.items():
                _add_growth(db, day, daily_sums)
        with self.catalog.read() as db:
            rows = db.execute(
                "SELECT figure, labels, detail, sum(value) FROM tallies WHERE labels IN "
                "(SELECT labels FROM tallies WHERE figure <> ? GROUP BY labels ORDER BY max(day) DESC, labels LIMIT ?) "
                "GROUP BY 1, 2, 3",
                (STORED_SPANS, MAX_LABEL_SETS),
            )
            return [(figure, tuple(json.loads(labels)), detail, value) for figure, labels, detail, value in rows]


def _add_growth(db: sqlite3.Connection, day: int, daily_sums: list[DailySum]) -> None:
    """Update one day's Prometheus counters from `daily_sums`, the store's current sums for that day.

    Each counter increases by as much as its sum has grown since the last update.
    """
    rows = db.execute("SELECT figure, labels, detail, value FROM tallies WHERE day = ?", (day,))
    counted = {(figure, tuple(json.loads(labels)), detail): value for figure, labels, detail, value in rows}
    # Format 1 stored no span count, and counted more traces as tasks. Infinity treats its surplus as pruned.
    spans_before = counted.pop((STORED_SPANS, (), ""), math.inf)
    (spans,) = (tally.value for tally in daily_sums if tally.figure == STORED_SPANS)
    known = {labels for _, labels, _ in counted}
    stored: dict[tuple[str, Labels, str], float] = defaultdict(float)
    growth: dict[str, float] = defaultdict(float)
    for tally in (tally for tally in daily_sums if tally.figure != STORED_SPANS):
        if len(known) < MAX_DAILY_LABEL_SETS:
            known.add(tally.labels)
        stored[tally.figure, tally.labels if tally.labels in known else OTHER, tally.detail] += tally.value
        growth[tally.figure] += tally.value
    if spans != spans_before:
        _save(db, day, (STORED_SPANS, (), ""), spans)
    for key, value in counted.items():
        if spans < spans_before and (pruned := value - stored.get(key, 0)) > _ROUNDING:
            counted[key] = stored.get(key, 0)
            _save(db, day, key, counted[key])
            _save(db, _PRUNED_DAY, key, pruned, adding=True)
        growth[key[0]] -= counted[key]

    for key, value in stored.items():
        figure, before = key[0], counted.get(key, 0)
        # Add at most the figure's growth over all labels, because a late span can move counts to other labels.
        gain = min(value - before, growth[figure])
        if gain > _ROUNDING or (value == 0 and key not in counted):
            after = value if value - before <= growth[figure] + _ROUNDING else before + max(gain, 0)
            growth[figure] -= after - before
            _save(db, day, key, after)


def _save(db: sqlite3.Connection, day: int, key: tuple[str, Labels, str], value: float, adding: bool = False) -> None:
    """Set the counter `key` to `value` for one day. With `adding`, add `value` to it instead."""
    figure, labels, detail = key
    change = "INSERT INTO tallies VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET value = excluded.value + value * ?"
    db.execute(change, (day, figure, to_stable_json(labels), detail, value, adding))


def scraper_id(request: Request) -> str | None:
    """Return a string that identifies the Prometheus scraper that sent the request.

    Return None if the Accept header names no format version, as when the client is curl and not a scraper.
    """
    headers = request.headers
    if "version=" not in headers.get("accept", ""):
        return None
    address = headers.get("x-forwarded-for", "").partition(",")[0] or (request.client and request.client.host)
    return f"{address} {headers.get('user-agent')} {request.url.query}"


class NewSeries:
    """Makes sure that the first value that a Prometheus scraper sees of a new time series is 0.

    Prometheus counts only the increases between samples, so it would otherwise miss the series' first value. To know
    which series are new to a scraper, this class tracks when each scraper last scraped.
    """

    def __init__(self) -> None:
        self._started_ns = time.time_ns()
        self._scraped_ns: dict[str, int] = {}  # by scraper

    def start_at_zero(self, families: list[Metric], scraper: str) -> None:
        """Set to 0 the samples of the series that appeared after this scraper's last scrape."""
        now, cumulative = time.time_ns(), [family for family in families if family.type in _CUMULATIVE]
        try:
            first_ns = _first_scraped(
                {_series_key(family, each) for family in cumulative for each in family.samples}, now
            )
        except CheckreinError as error:
            logger.error(str(error), extra={"route": "/metrics"})
            return
        last_ns = max(self._scraped_ns.get(scraper, self._started_ns), now - NEW_SERIES_NS)
        self._scraped_ns = {name: ns for name, ns in self._scraped_ns.items() if ns > now - NEW_SERIES_NS} | {
            scraper: now
        }
        for family in cumulative:
            family.samples = [
                each._replace(value=0) if first_ns[_series_key(family, each)] > last_ns else each
                for each in family.samples
            ]


def _series_key(family: Metric, sample: Sample) -> str:
    """Return the stored key of a sample's series. A histogram's buckets, sum and count share one key."""
    return to_stable_json([family.name, *(value for label, value in sample.labels.items() if label != "le")])


def _first_scraped(keys: set[str], now_ns: int) -> dict[str, int]:
    """Return the time in nanoseconds at which each Prometheus series was first scraped, by the series' key.

    Any of `keys` that has no stored time yet is stored with `now_ns`. In the workspace's very first scrape, 0 is stored
    instead, so that the series that exist by then are not treated as new.
    """
    catalog = current_workspace().catalog
    with catalog.read() as db:
        known: dict[str, int] = dict(map(tuple, db.execute("SELECT series, first_ns FROM scraped_series")))
    new = dict.fromkeys({_FIRST_SCRAPE, *keys} - known.keys(), now_ns if known else 0)
    if new:
        with catalog.write() as db:
            db.executemany("INSERT OR IGNORE INTO scraped_series VALUES (?, ?)", new.items())
    return known | new
