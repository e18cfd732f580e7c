"""The Overview page: production's health, open alerts, rollouts and approvals, top problems, and trends."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import streamlit as st

from ...core.backend import use
from ...core.display import count, dollars, duration, plural, shorten
from ...evals.comparisons.trends import RateChange, clear_trends
from ...evals.reports.figures import score_text
from ...harness import control
from ...rollouts import Rollouts
from ...rollouts.alerts import Alert, Alerts
from ...rollouts.report import headline
from ...tracing.names import PRODUCTION
from ...tracing.queries.cost_text import outdated_sentence
from ...tracing.queries.records import Health, ScoreMean, TaskStats, TraceQuery
from ...tracing.store import Store
from .. import view
from ..charts import BLUE, GREY, SKY, VERMILION, colour_of, plot
from ..elements import badge, figures_cost, heading, link, page_header, tile, version, with_code
from ..filters import condition, has_score, scores_with
from ..live import read_and_watch
from ..markup import Content, Html, show, tag
from ..panels import welcome
from ..panels.problem_table import NO_SCORE, bad_text, coverage, is_serious, problem_table, share
from ..panels.trace_tables import failure_table
from ..period import ALL_TIME, PERIODS
from ..problem_search import ProblemSearch, failing_bound, search_problems
from ..production import production_filter_bar, production_range
from ..time_axis import TimeAxis

QUESTION = "Is production healthy?"
PROBLEMS_SHOWN, FAILURES_SHOWN, CHANGES_SHOWN = 3, 5, 6
SEARCHED_TASKS = 2000
SCORES_SHOWN, HEIGHT = 5, 170


@dataclass(frozen=True)
class _Timeline:
    """Describes one of the Overview page's small charts. Each shows how a figure, such as spend, changed over time.

    All these charts share a time axis. Each also shows the previous period, and marks when the version changed.
    """

    title: str
    series: dict[str, Callable[[TaskStats], float | None]]  # the first is also drawn for the period before
    text: Callable[[Any], str]
    axis: dict[str, Any]
    leads_to: view.Parts = field(default_factory=dict)
    colour: str = BLUE
    bars: bool = False


def draw() -> None:
    live = production_range()
    if not live and welcome.has_no_traces():
        return welcome.first_trace(QUESTION)
    top = st.container()
    chosen = production_filter_bar(live)
    task_filter, scope = chosen.filter, chosen.parts
    health = use(Store).health(task_filter)
    if not chosen.only_live:  # evaluations run versions side by side, so no version replaces another
        health = replace(health, changes=[])
    trends = clear_trends(health.now, health.before) if health.before else []
    sentence, tone = _verdict(health, trends, chosen.period, bool(live), chosen.only_live)
    alerts = use(Alerts).recent(only_open=True)
    with top:
        header = st.empty()
        with header:
            show(_header(alerts, None, sentence, tone))
        show(_open_items(alerts))
        if health.outdated_spans:
            show(tag("div.muted", outdated_sentence(health.outdated_spans)))
    if not health.now.tasks:
        return None
    show(_tiles(health, trends, scope))
    problems = st.container()
    show(_version_changes(health))
    _draw_timelines(health, scope)
    failures = use(Store).failures(TraceQuery(task_filter, limit=FAILURES_SHOWN))
    if failures.total:
        everything = link(f"See all {failures.total:,}", view.to("traces", **scope, rows="failures"))
        show(heading("Which errors are most common?", everything), failure_table(failures.groups, scope))
    if not view.get("problem"):
        with problems:  # last, so that the rest of the page does not wait for the search
            bad = None if task_filter.run else failing_bound(health.now)
            found = search_problems(task_filter, SEARCHED_TASKS, bad)
            show(_top_problems(found, scope))
        with header:
            show(_header(alerts, found, sentence, tone))
    return None


def _header(alerts: list[Alert], found: ProblemSearch | None, verdict: Content, tone: str) -> Html:
    """Return the page's headline. It mentions any open alerts and problems, and then gives `verdict`.

    `verdict` and `tone` are the results of `_verdict`. An open alert or a serious problem changes the tone to "bad".
    """
    alerting = alerts and f"{plural(len(alerts), 'alert')} {'is' if len(alerts) == 1 else 'are'} open. "
    problems = None
    if found and found.open:
        largest = found.open[0]
        which = "The largest affects" if found.open_total > 1 else "It affects"
        tasks = "the latest tasks" if found.start_ns else "the tasks"
        problems = f"Found {plural(found.open_total, 'problem')}. {which} {share(largest, found)} of {tasks}. "
        tone = "bad" if is_serious(found) else tone
    return page_header(QUESTION, [alerting or None, problems, verdict], "bad" if alerts else tone)


def _top_problems(found: ProblemSearch, scope: view.Parts) -> Content:
    everything = link("See all problems", view.to("problems", **scope))
    bad = found.report.bad
    same_search = scope | found.period | {"bad": bad_text(bad) if bad else NO_SCORE}
    listing = problem_table(found.open[:PROBLEMS_SHOWN], found, scope, same_search) if found.open else None
    nothing = None if found.open else "No open problem was found. "
    return [heading("What goes wrong?", [nothing, coverage(found), " ", everything]), listing]


def _verdict(
    health: Health, trends: list[RateChange], period: str, has_live: bool, only_live: bool
) -> tuple[Content, str]:
    """Return `(headline, tone)` for the top of the page. The tone sets the style, and is "good", "bad" or ""."""
    now, before = health.now, health.before or TaskStats()
    is_recent = period in PERIODS and period != ALL_TIME and not view.get("until")
    when = f" in the {PERIODS[period].lower()}" if is_recent else ""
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


def _trend_text(trend: RateChange) -> str:
    way = "up" if trend.now > trend.before else "down"
    return f"Failures are {way}" if trend.score is None else f"{shorten(trend.score, 30)} is {way}"


def _rate(figures: TaskStats) -> str:
    return score_text(figures.failure_rate, pass_fail=True)


def _tiles(health: Health, trends: list[RateChange], scope: view.Parts) -> Html:
    now, before = health.now, health.before or TaskStats()
    tones = {trend.score: "error" if trend.worse else "" for trend in trends}

    def traces(**more: view.Value) -> str:
        return view.to("traces", **scope, **more)

    def remark(own: Content, earlier: str) -> Content:
        return [tag("div", f"was {earlier}") if before.tasks and earlier != "-" else None, tag("div", own)]

    unfinished = f"{now.tasks - now.finished:,} unfinished" if now.finished < now.tasks else "all finished"
    failed = plural(now.failed, "task") + f", and {now.stopped:,} stopped" * bool(now.stopped)
    each = None if now.per_task_usd is None else f"{dollars(now.per_task_usd)} per priced task"
    tiles = [
        tile("Tasks", count(now.tasks), remark(unfinished, count(before.tasks)), traces()),
        tile(
            "Failed",
            tag(f"span.{tones.get(None, '')}", _rate(now)),
            remark(failed, _rate(before)),
            traces(status="failed") if now.failed else None,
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
        earlier, missed = before.scores.get(name), round(score.tasks * (1 - score.mean))
        scored = f"{missed:,} of {score.tasks:,} scored 0" if score.pass_fail else f"{score.tasks:,} scored"
        tiles.append(
            tile(
                shorten(name, 24),
                tag(f"span.{tones.get(name, '')}", score_text(score.mean, score.pass_fail)),
                remark(scored, score_text(earlier.mean if earlier else None, score.pass_fail)),
                traces(score=scores_with(f"{name}<1" if score.pass_fail else has_score(name))),
            )
        )
    return tag("div.tiles", tiles)


def _version_changes(health: Health) -> Html | None:
    chips = [
        link(
            [
                version(change.version),
                tag(
                    "span.muted",
                    f" {'began' if change.first_task else 'took over'} {view.format_time(change.time_ns)[:-3]}",
                ),
            ],
            view.to("prompts", version=change.version),
            "chip",
        )
        for change in health.changes[-CHANGES_SHOWN:]
    ]
    key = "Click a point or a bar for its traces." + " Dotted lines are the period before." * bool(
        health.before and health.before.tasks
    )
    return tag("div.chips.spaced", chips, tag("span.muted", key))


def _open_items(alerts: list[Alert]) -> Html:
    """List the open alerts, running rollouts and pending approvals, regardless of the filters."""
    rows = [*map(_alert_item, alerts), *_rollout_items(), *_approval_items()]
    return tag("div.matters", rows) if rows else tag("div.muted", "No alert, rollout or approval is open.")


def _alert_item(alert: Alert) -> Html:
    agent = [] if alert.subject == PRODUCTION else [condition("agent", alert.subject)]
    live = [condition("purpose", PRODUCTION), *agent]
    addresses = {
        "rollout": view.to("rollouts", rollout=alert.subject),
        "error_rate": view.to_unfiltered("traces", where=live, status="failed"),
        "latency": view.to_unfiltered("traces", where=live, since="24h", order="slowest"),
        "spend": view.to_unfiltered("cost", where=agent, since="24h"),
        "silence": view.to_unfiltered("traces", where=live),
        "problem": view.to_unfiltered("problem", id=alert.key.removeprefix("problem ")),
    }
    unsent = f" Its message was not delivered: {alert.fault}" if alert.delivery == "failed" else ""
    since = f"Since {view.format_time(alert.opened_ns)[:-3]}.{unsent}"
    return _open_item(
        badge("alert", "bad"), f"{alert.subject}: " * bool(agent) + alert.text, since, addresses[alert.kind]
    )


def _rollout_items() -> list[Html]:
    """List the running rollouts, and redraw the page when one starts or ends."""
    read_and_watch(lambda: [status.rollout.id for status in use(Rollouts).statuses(only_running=True)])
    return [
        _open_item(
            badge("rollout", "warn" if status.latest.alarm else "good"),
            headline(status),
            status.reason,
            view.to("rollouts", rollout=status.rollout.id),
        )
        for status in use(Rollouts).statuses(only_running=True)
    ]


def _approval_items() -> list[Html]:
    waiting = [question for task in control.tasks(ended=0) for question in task.waiting]
    if not waiting:
        return []
    tools = shorten(", ".join(dict.fromkeys(question.tool for question in waiting)), 80)
    claim = f"{plural(len(waiting), 'tool call')} wait{'s' * (len(waiting) == 1)} for a person."
    since = view.format_time(min(question.asked_ns for question in waiting))[:-3]
    return [_open_item(badge("approval", "warn"), claim, f"{tools}, since {since}", view.to("review"))]


def _open_item(kind: Html, claim: str, detail: str, address: str) -> Html:
    words = tag("span", with_code(claim), " ", tag("span.muted", with_code(detail)))
    return link([tag("span", kind), words, "→"], address, "matter")


def _draw_timelines(health: Health, scope: view.Parts) -> None:
    known = [chart for chart in _timelines(health.now) if next(iter(chart.series.values()))(health.now) is not None]
    across = 2 if len(known) == 4 else 3
    columns = (column for _ in known[::across] for column in st.columns(across, gap="medium"))
    for number, (chart, column) in enumerate(zip(known, columns, strict=False)):
        with column:
            show(tag("b", chart.title))
            plot(
                _timeline_figure(chart, health, scope),
                f"timeline-{number}",
                HEIGHT,
                lambda clicked: view.go(clicked[0]),
            )


def _timelines(whole: TaskStats) -> list[_Timeline]:
    marks = ["priced calls only"] * bool(whole.unpriced_calls) + ["inexact"] * whole.inexact
    marks += ["simulated"] * whole.simulated
    return [
        _Timeline("Tasks", {"tasks": lambda f: f.tasks}, count, {}, colour=SKY, bars=True),
        _Timeline(
            "Failure rate",
            {"failed": lambda f: f.failure_rate},
            lambda rate: score_text(rate, True),
            {"tickformat": ".1~%"} | ({} if whole.failed else {"range": [-0.05, 1]}),
            {"status": view.get("status") or "failed"},
            VERMILION,
        ),
        _Timeline(
            "Latency, p95 and p50",
            {"p95": lambda f: _seconds(f.p95_ms), "p50": lambda f: _seconds(f.p50_ms)},
            lambda seconds: duration(seconds * 1000),
            {"ticksuffix": " s"},
            {"order": "slowest"},
        ),
        _Timeline(
            "Spend" + f" ({', '.join(marks)})" * bool(marks),
            {"spend": lambda f: f.cost_usd},
            dollars,
            {"tickformat": "$,~r"},
            {"order": "dearest"},
            SKY,
            bars=True,
        ),
        *(_score_timeline(name, score) for name, score in list(whole.scores.items())[:SCORES_SHOWN]),
    ]


def _score_timeline(name: str, score: ScoreMean) -> _Timeline:
    return _Timeline(
        f"Score: {shorten(name, 30)}",
        {"mean": lambda figures: figures.scores[name].mean if name in figures.scores else None},
        lambda mean: score_text(mean, score.pass_fail),
        {"tickformat": ".0%", "range": [-0.05, 1.05]} if score.pass_fail else {},
        {"score": scores_with(f"{name}<1")} if score.pass_fail else {},
    )


def _seconds(milliseconds: float | None) -> float | None:
    return None if milliseconds is None else milliseconds / 1000


def _timeline_figure(chart: _Timeline, health: Health, scope: view.Parts) -> dict[str, Any]:
    slots = health.slots
    axis = TimeAxis(slots[0].start_ns, slots[-1].end_ns)
    shared = {
        "x": [axis.position((slot.start_ns + slot.end_ns) // 2) for slot in slots],
        "hoverinfo": "text",
    }
    addresses = [[view.to("traces", **scope | chart.leads_to | view.between(s.start_ns, s.end_ns))] for s in slots]
    marks: list[dict[str, Any]] = []
    for place, (name, read) in enumerate(chart.series.items()):
        if not place and health.before and health.before.tasks:
            line = {"color": GREY, "dash": "dot", "width": 1.5}
            before = {"type": "scatter", "mode": "lines", "y": [read(slot.before) for slot in slots], "line": line}
            marks.append(shared | before | {"hoverinfo": "skip"})
        values, colour = [read(slot.now) for slot in slots], SKY if place else chart.colour
        texts = [
            f"{view.format_time(slot.start_ns)[:-3]}<br>{name} {'-' if value is None else chart.text(value)}"
            for slot, value in zip(slots, values, strict=True)
        ]
        style = (
            {"type": "bar", "width": [0.8 * (s.end_ns - s.start_ns) / 1e6 for s in slots], "marker": {"color": colour}}
            if chart.bars
            else {
                "type": "scatter",
                "mode": "lines+markers",
                "marker": {"color": colour, "size": 6},
                "cliponaxis": False,
            }
        )
        marks.append(shared | style | {"y": values, "hovertext": texts, "customdata": addresses})
    changes = [
        {
            "type": "line",
            **dict.fromkeys(("x0", "x1"), axis.position(change.time_ns)),
            **{"y0": 0, "y1": 1, "yref": "paper"},
            "line": {"color": colour_of(change.version), "width": 2, "dash": "dash"},
        }
        for change in health.changes
    ]
    layout = {
        "showlegend": False,
        "shapes": changes,
        "xaxis": axis.layout(),
        "yaxis": {"rangemode": "tozero", "nticks": 5} | chart.axis,
    }
    return {"data": marks, "layout": layout}
