"""Counters that follow the store's sums upward, and never fall.

Counting spans as they arrive would count second copies, and parents that repeat their children's tokens. The store's
sums do neither, but they fall when traces are pruned, which Prometheus would read as a restart and a burst of work.
So the catalog keeps what has been counted for each day, and only that day's growth is added. What was counted
of traces that are gone is set aside, so that the day's later work does not have to make up for it first.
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
from ..core.service import Service, operation
from ..core.workspace import current_workspace
from ..tracing.queries.records import LABELS, STORED_SPANS, DailySum
from ..tracing.store import Store

MAX_DAILY_LABEL_SETS = 200  # further ones of that day are counted as OTHER
MAX_LABEL_SETS = 500  # that are shown: the most recently used
OTHER = ("(other)",) * len(LABELS)
_ROUNDING = 1e-10
_SET_ASIDE = -1  # in the place of a day

Labels = tuple[str, ...]


class Counters(Service):
    @operation("read")
    def totals(self) -> list[tuple[str, Labels, str, float]]:
        """Count what is new in the store, and give each figure, with its labels and detail, summed over all days."""
        days = defaultdict(list)
        for tally in use(Store).tallies():
            days[tally.day].append(tally)
        with self.catalog.write() as db:
            for day, tallies in days.items():
                _count_growth(db, day, tallies)
        with self.catalog.read() as db:
            rows = db.execute(
                "SELECT figure, labels, detail, sum(value) FROM tallies WHERE labels IN "
                "(SELECT labels FROM tallies WHERE figure <> ? GROUP BY labels ORDER BY max(day) DESC, labels LIMIT ?) "
                "GROUP BY 1, 2, 3",
                (STORED_SPANS, MAX_LABEL_SETS),
            )
            return [(figure, tuple(json.loads(labels)), detail, value) for figure, labels, detail, value in rows]


def _count_growth(db: sqlite3.Connection, day: int, tallies: list[DailySum]) -> None:
    rows = db.execute("SELECT figure, labels, detail, value FROM tallies WHERE day = ?", (day,))
    counted = {(figure, tuple(json.loads(labels)), detail): value for figure, labels, detail, value in rows}
    spans_before = counted.pop((STORED_SPANS, (), ""), math.inf)  # format 1 has none, and counted other traces as tasks
    (spans,) = (tally.value for tally in tallies if tally.figure == STORED_SPANS)
    known = {labels for _, labels, _ in counted}
    stored: dict[tuple[str, Labels, str], float] = defaultdict(float)
    growth: dict[str, float] = defaultdict(float)
    for tally in (tally for tally in tallies if tally.figure != STORED_SPANS):
        if len(known) < MAX_DAILY_LABEL_SETS:
            known.add(tally.labels)
        stored[tally.figure, tally.labels if tally.labels in known else OTHER, tally.detail] += tally.value
        growth[tally.figure] += tally.value
    if spans != spans_before:
        _save(db, day, (STORED_SPANS, (), ""), spans)
    for key, value in counted.items():
        if spans < spans_before and (gone := value - stored.get(key, 0)) > _ROUNDING:
            counted[key] = stored.get(key, 0)
            _save(db, day, key, counted[key])
            _save(db, _SET_ASIDE, key, gone, adding=True)
        growth[key[0]] -= counted[key]

    for key, value in stored.items():
        figure, before = key[0], counted.get(key, 0)
        # No more than the whole figure grew: a late span can move what was counted to other labels.
        gain = min(value - before, growth[figure])
        if gain > _ROUNDING or (value == 0 and key not in counted):
            after = value if value - before <= growth[figure] + _ROUNDING else before + max(gain, 0)
            growth[figure] -= after - before
            _save(db, day, key, after)


def _save(db: sqlite3.Connection, day: int, key: tuple[str, Labels, str], value: float, adding: bool = False) -> None:
    figure, labels, detail = key
    change = "INSERT INTO tallies VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET value = excluded.value + value * ?"
    db.execute(change, (day, figure, json.dumps(labels), detail, value, adding))


# JOINED: Starting each new counter at zero for each scraper.
# JOINED:
# JOINED: Prometheus sees only the differences between samples, so it would never count the value that a series first
# JOINED: appears
# JOINED: with. The labels come from traces and cannot be declared ahead. So a scraper gets 0 once, and then the real
# JOINED: value.


NEW_NS = 300 * 10**9  # how long a series is new: Prometheus needs scrapes closer together than this
_CUMULATIVE = ("counter", "histogram")
_FIRST_SCRAPE = ""  # a row that says that the workspace has been scraped, even if it had no series

logger = logging.getLogger("checkrein.server")


def scraper_of(request: Request) -> str | None:
    """Return what tells this scraper from others. A client that asks for no version of the format, as curl, is none."""
    headers = request.headers
    if "version=" not in headers.get("accept", ""):
        return None
    address = headers.get("x-forwarded-for", "").partition(",")[0] or (request.client and request.client.host)
    return f"{address} {headers.get('user-agent')} {request.url.query}"


class NewSeries:
    def __init__(self) -> None:
        self._started_ns = time.time_ns()
        self._scraped_ns: dict[str, int] = {}  # by scraper

    def start_at_zero(self, families: list[Metric], scraper: str) -> None:
        """Set to 0 the samples of the series that appeared after this scraper's last scrape."""
        now, cumulative = time.time_ns(), [family for family in families if family.type in _CUMULATIVE]
        try:
            first_ns = _first_scraped({_key(family, each) for family in cumulative for each in family.samples}, now)
        except CheckreinError as error:
            logger.error(str(error), extra={"route": "/metrics"})
            return
        last_ns = max(self._scraped_ns.get(scraper, self._started_ns), now - NEW_NS)
        self._scraped_ns = {name: ns for name, ns in self._scraped_ns.items() if ns > now - NEW_NS} | {scraper: now}
        for family in cumulative:
            family.samples = [
                each._replace(value=0) if first_ns[_key(family, each)] > last_ns else each for each in family.samples
            ]


def _key(family: Metric, sample: Sample) -> str:
    """A histogram's buckets, sum and count are one series here."""
    return json.dumps([family.name, *(value for label, value in sample.labels.items() if label != "le")])


def _first_scraped(keys: set[str], now_ns: int) -> dict[str, int]:
    """Return when each series was first scraped. What the very first scrape finds is history, and is not new."""
    catalog = current_workspace().catalog
    with catalog.read() as db:
        known: dict[str, int] = dict(map(tuple, db.execute("SELECT series, first_ns FROM scraped_series")))
    new = dict.fromkeys({_FIRST_SCRAPE, *keys} - known.keys(), now_ns if known else 0)
    if new:
        with catalog.write() as db:
            db.executemany("INSERT OR IGNORE INTO scraped_series VALUES (?, ?)", new.items())
    return known | new
