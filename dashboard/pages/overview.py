"""Overview: is production healthy?"""

import time
from dataclasses import replace

import streamlit as st

from ...core.backend import use
from ...core.display import count, dollars, duration, plural, shorten
from ...evals.alerts import Alerts
from ...evals.comparisons.trends import Trend, clear_trends
from ...evals.reports.figures import score_text
from ...tracing.health import Figures, Health
from ...tracing.names import PRODUCTION
from ...tracing.queries import Filter, TraceQuery
from ...tracing.store import Store
from ...tracing.words import outdated_sentence
from .. import view
from ..filters import ALL_TIME, PERIODS, condition, filter_bar, narrowed
from ..markup import Content, Html, show, tag
from ..parts import figures_cost, heading, link, page_header, tile, version
from . import welcome
from .attention import _open_items
from .failures import failure_table
from .timelines import _draw_timelines

QUESTION = "Is production healthy?"
FAILURES_SHOWN, CHANGES_SHOWN = 5, 6
_DEFAULT_PERIODS = {"24h": 1, "7d": 7, "30d": 30}  # in days
_LIVE: dict[str, list[str | None]] = {"purpose": [PRODUCTION]}


def draw() -> None:
    live = use(Store).time_range(Filter(since_ns=0, where=_LIVE))  # a period with a start ends now
    if not live and welcome.has_no_traces():
        return welcome.first_trace(QUESTION)
    top = st.container()
    period = view.get("since") or (_period_holding(*live) if live else ALL_TIME)
    wanted = filter_bar(period)
    only_live = bool(live) and not wanted.run and "purpose" not in wanted.where
    if only_live:
        wanted = replace(wanted, where=wanted.where | _LIVE)
    scope: view.Parts = {"since": period, "where": narrowed(*[condition("purpose", PRODUCTION)] * only_live)}
    health = use(Store).health(wanted)
    if not only_live:  # evaluations try versions side by side, which changes nothing
        health = replace(health, changes=[])
    trends = clear_trends(health.now, health.before) if health.before else []
    with top:
        sentence, tone = _verdict(health, trends, period, bool(live), only_live)
        if alerts := use(Alerts).recent(only_open=True):
            sentence = [f"{plural(len(alerts), 'alert')} {'is' if len(alerts) == 1 else 'are'} open. ", sentence]
        show(page_header(QUESTION, sentence, "bad" if alerts else tone))
        show(_open_items(alerts))
        if health.outdated_spans:
            show(tag("div.muted", outdated_sentence(health.outdated_spans)))
    if not health.now.tasks:
        return None
    show(_tiles(health, trends, scope), _changes(health))
    _draw_timelines(health, scope)
    failures = use(Store).failures(TraceQuery(wanted, limit=FAILURES_SHOWN))
    if failures.total:
        everything = link(f"See all {failures.total:,}", view.to("traces", **scope, rows="failures"))
        show(heading("What goes wrong most often?", everything), failure_table(failures.groups, scope))
    return None


def _period_holding(first_ns: int, latest_ns: int) -> str:
    if latest_ns - first_ns < 3600e9:  # in a day's chart it would all be one bar
        return ALL_TIME
    days_ago = (time.time_ns() - latest_ns) / 86_400e9
    return next((period for period, days in _DEFAULT_PERIODS.items() if days_ago < days), ALL_TIME)


def _verdict(health: Health, trends: list[Trend], period: str, has_live: bool, only_live: bool) -> tuple[Content, str]:
    now, before = health.now, health.before or Figures()
    when = f" in the {PERIODS[period].lower()}" if period in PERIODS and period != ALL_TIME else ""
    noun = "production task" if only_live else "task"
    if not now.tasks:
        earlier = f" The period before had {before.tasks:,}." if before.tasks else ""
        return f"No {noun} matches these filters{when}.{earlier}", ""
    evidence = f"{plural(now.tasks, noun)} ran{when}"
    if now.finished:
        evidence += f", and {_rate(now) if now.failed else 'none'} failed with an error"
        evidence += f", against {_rate(before)} the period before" * bool(before.finished)
    if not has_live:
        claim = "There is no production traffic yet, so this shows evaluations. "
    elif trends:
        claim = "; ".join(map(_trend_text, sorted(trends, key=lambda trend: not trend.worse)[:3])) + ". "
    else:
        claim = "No clear change in failures or pass rates. " * bool(now.finished and before.finished)
    tone = "bad" if any(trend.worse for trend in trends) else "good" if trends else ""
    return [claim, tag("span.light" if claim else "span", f"{evidence}.")], tone


def _trend_text(trend: Trend) -> str:
    way = "up" if trend.now > trend.before else "down"
    return f"Failures are {way}" if trend.score is None else f"{shorten(trend.score, 30)} is {way}"


def _rate(figures: Figures) -> str:
    return score_text(figures.failure_rate, pass_fail=True)


def _tiles(health: Health, trends: list[Trend], scope: view.Parts) -> Html:
    now, before = health.now, health.before or Figures()
    tones = {trend.score: "error" if trend.worse else "" for trend in trends}

    def traces(**more: view.Value) -> str:
        return view.to("traces", **scope, **more)

    def remark(own: Content, earlier: str) -> Content:
        return [tag("div", f"was {earlier}") if before.tasks and earlier != "-" else None, tag("div", own)]

    unfinished = f"{now.tasks - now.finished:,} unfinished" if now.finished < now.tasks else "all finished"
    failed = plural(now.failed, "task") + f", and {now.stopped:,} stopped" * bool(now.stopped)
    each = None if now.per_task_usd is None else f"{dollars(now.per_task_usd)} a priced task"
    tiles = [
        tile("Tasks", count(now.tasks), remark(unfinished, count(before.tasks)), traces()),
        tile(
            "Failed",
            tag(f"span.{tones.get(None, '')}", _rate(now)),
            remark(failed, _rate(before)),
            traces(status="failed"),
        ),
        tile(
            "p95 latency",
            duration(now.p95_ms),
            remark(f"p50 is {duration(now.p50_ms)}", duration(before.p95_ms)),
            traces(order="slowest"),
        ),
        tile(
            "Spend",
            figures_cost(now, now.cost_usd),
            remark(each, dollars(before.cost_usd, before.unpriced_calls) + " (inexact)" * before.inexact),
            view.to("cost", **scope),
        ),
    ]
    for name, score in list(now.scores.items())[:1]:
        earlier = before.scores.get(name)
        tiles.append(
            tile(
                shorten(name, 24),
                tag(f"span.{tones.get(name, '')}", score_text(score.mean, score.pass_fail)),
                remark(f"{score.tasks:,} scored", score_text(earlier.mean if earlier else None, score.pass_fail)),
                traces(score=f"{name}<{1 if score.pass_fail else score.mean:.3g}"),
            )
        )
    return tag("div.tiles", tiles)


def _changes(health: Health) -> Html | None:
    chips = [
        link(
            [
                version(change.version),
                tag(
                    "span.muted", f" {'began' if change.first_task else 'took over'} {view.moment(change.time_ns)[:-3]}"
                ),
            ],
            view.to("prompts", version=change.version),
            "chip",
        )
        for change in health.changes[-CHANGES_SHOWN:]
    ]
    key = "Click a mark for its traces." + " Dotted lines are the period before." * bool(
        health.before and health.before.tasks
    )
    return tag("div.chips.spaced", chips, tag("span.muted", key))
