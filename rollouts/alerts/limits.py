"""Checks of production against the limits under `[alerts]` in the settings."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ...core.display import dollars, duration, plural
from ...core.settings import AlertSettings
from ...core.times import format_timestamp, parse_time_zone
from ...tracing import names
from ...tracing.queries.records import CostQuery, Filter
from ...tracing.store import Store
from ..display import percent
from .records import Kind

RECOVERY = 0.8  # an alert resolves at this fraction of its limit, so that a value near the limit does not flap
DAY_NS = 86_400 * 10**9


@dataclass(frozen=True)
class LimitReading:
    """The result of checking one alert limit, such as the error rate, for one agent or for all of production.

    `text` is the message for the alert.
    """

    kind: Kind
    subject: str
    is_broken: bool | None  # None leaves the alert's state unchanged
    text: str = ""
    part: str = ""  # distinguishes alerts of the same kind and subject

    @property
    def key(self) -> str:
        return f"{self.kind} {self.subject} {self.part}".strip()


def read_limits(store: Store, settings: AlertSettings, now_ns: int) -> Iterator[LimitReading]:
    """Check each alert limit in `settings`, and yield the results.

    The limits are checked separately for each agent in `settings.agents`. If that is empty, they are checked for
    production as a whole.
    """
    for agent in settings.agents or (None,):
        chosen = {"purpose": names.PRODUCTION, "env": settings.env, "release": settings.release, "agent": agent}
        task_filter = Filter(where={key: [value] for key, value in chosen.items() if value})
        for read in (_read_errors_and_latency, _read_spend, _read_silence):
            yield from read(store, settings, task_filter, agent or names.PRODUCTION, now_ns)


def _read_errors_and_latency(
    store: Store, settings: AlertSettings, task_filter: Filter, subject: str, now_ns: int
) -> Iterator[LimitReading]:
    if settings.error_rate is None and settings.p95_seconds is None:
        return
    figures = store.health(replace(task_filter, since_ns=now_ns - int(settings.window_minutes * 60e9))).now
    among = f"{plural(figures.finished, 'task')} in the last {settings.window_minutes:g} minutes"

    def broken(value: float | None, limit: float) -> bool | None:
        if value is None or figures.finished < settings.min_tasks:
            return None
        return True if value > limit else False if value <= RECOVERY * limit else None

    if (rate := settings.error_rate) is not None:
        text = f"{percent(figures.failure_rate)} of {among} failed. The limit is {percent(rate)}."
        yield LimitReading("error_rate", subject, broken(figures.failure_rate, rate), text)
    if (seconds := settings.p95_seconds) is not None:
        text = f"The p95 latency of {among} is {duration(figures.p95_ms)}. The limit is {duration(seconds * 1000)}."
        yield LimitReading("latency", subject, broken(figures.p95_ms, seconds * 1000), text)


def _read_spend(
    store: Store, settings: AlertSettings, task_filter: Filter, subject: str, now_ns: int
) -> Iterator[LimitReading]:
    """Check today's spending (since midnight UTC) against the `daily_usd` alert limit, and yield the results.

    Evaluations, judges and other traces count as well as production's, because the provider bills for them all.
    """
    if (limit := settings.daily_usd) is None:
        return
    where = {key: values for key, values in task_filter.where.items() if key != "purpose"}
    spend = store.cost(CostQuery(filter=Filter(now_ns // DAY_NS * DAY_NS, where=where))).total
    day = format_timestamp(now_ns, parse_time_zone("UTC"))[:10]
    spent = dollars(spend.cost_usd, spend.unpriced_calls) + " (inexact)" * bool(spend.inexact_calls)
    text = f"Spend on {day} (UTC) is {spent}. The limit is {dollars(limit)}."
    yield LimitReading("spend", subject, (spend.cost_usd or 0) > limit, text, day)
    unknown = f"{text} Unpriced calls do not count towards the limit: `checkrein cost` shows how to set their price."
    yield LimitReading(
        "spend", subject, spend.unpriced_calls > 0, unknown if spend.unpriced_calls else text, f"{day} unpriced"
    )
    inexact = f"{text} The true spend may be above or below the limit: `checkrein cost` says why."
    yield LimitReading(
        "spend", subject, spend.inexact_calls > 0, inexact if spend.inexact_calls else text, f"{day} inexact"
    )


def _read_silence(
    store: Store, settings: AlertSettings, task_filter: Filter, subject: str, now_ns: int
) -> Iterator[LimitReading]:
    if (minutes := settings.silence_minutes) is None:
        return
    if store.time_range(replace(task_filter, since_ns=now_ns - int(minutes * 60e9))):
        yield LimitReading("silence", subject, False, "Tasks are arriving again.")
        return
    utc, past, ever = (
        parse_time_zone("UTC"),
        store.time_range(replace(task_filter, since_ns=0)),
        store.time_range(task_filter),
    )
    last = (
        f"The last task began at {format_timestamp(past[1], utc)} UTC."
        if past
        else ""
        if ever
        else "No task has ever arrived."
    )
    if ever and ever != past:
        last = f"{last} One task is dated {format_timestamp(ever[1], utc)} UTC: check its sender's clock.".lstrip()
    is_expected = bool(ever or settings.agents)  # a new workspace is not silent, but a named agent may be misspelt
    yield LimitReading("silence", subject, is_expected or None, f"No task has begun for {minutes:g} minutes. {last}")
