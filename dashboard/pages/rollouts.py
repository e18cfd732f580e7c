"""The Rollouts page, which shows one rollout's monitored metrics over time and the decisions made about it.

For a canary, it also shows how the candidate's share of traffic grew. For a shadow, it shows the pairs of production
and candidate answers.
"""

import time
from typing import Any

import streamlit as st

from ...core.backend import use
from ...core.display import dollars, duration, shorten
from ...core.errors import ConflictError
from ...harness.shadow import PairSide, ShadowPair
from ...rollouts import GuardEvidence, RolloutCheck, Rollouts, RolloutStatus
from ...rollouts.display import (
    COST_NOTE,
    NO_COST_DATA,
    GuardScale,
    evidence_progress,
    guard_remark,
    lacks_cost_data,
    percent,
)
from ...rollouts.report import headline, is_stale
from ...rollouts.shadow import WHY_LEFT_OUT, compare_shadow
from ...tracing.names import PRODUCTION
from ...tracing.queries.records import Filter, TraceQuery
from ...tracing.store import Store
from .. import view
from ..actions import ActionResult, Fields, Form
from ..charts import BLUE, GREY, SKY, VERMILION, colour_of, plot, translucent
from ..elements import (
    badge,
    cost_badge,
    heading,
    link,
    page_header,
    pager,
    report,
    status,
    table,
    version,
    with_code,
)
from ..live import read_and_watch
from ..markup import Content, Html, show, tag
from ..panels import welcome
from ..panels.rollout_tiles import rollout_tiles
from ..time_axis import TimeAxis

QUESTION = "Is the candidate safe on live traffic?"
TONES = {"promoted": "good", "ready": "good", "safe": "good", "rolled_back": "bad", "worse": "bad", "alarm": "warn"}
GUARDS_TITLE = "How does the candidate compare with the baseline?"
HEIGHT = 170
_VERDICT_TONES = {"safe": "good", "harmful": "bad", "unknown": "warn"}
_COLOURS = {"safe": BLUE, "harmful": VERMILION}
PAGE_SIZE = 10


def draw() -> None:
    options, status, warning = read_and_watch(_read_rollouts)
    if status is None:
        return welcome.first_rollout(QUESTION)
    rollout = status.rollout
    sentence = [headline(status), tag("div.cause", with_code(status.reason))]
    show(page_header(QUESTION, sentence, TONES.get(rollout.state, "")), _announcements(options, rollout.id), warning)
    chooser, buttons = st.columns([3, 2], vertical_alignment="bottom")
    if view.get("rollout") != rollout.id:
        st.query_params["rollout"] = rollout.id  # keep showing this rollout after it ends
    with chooser:
        view.select("Rollout", "rollout", options)
    if rollout.state == "running":
        with buttons.container(horizontal=True, horizontal_alignment="right"):
            for button in (_stop,) if rollout.mode == "watch" else (_promote, _roll_back):
                button(status)
    show(rollout_tiles(status))
    _draw_guards(status, use(Rollouts).history(rollout.id))
    if rollout.mode == "shadow":
        _draw_shadow_pairs(status)
    elif rollout.mode == "canary":
        _draw_ramp(status)
    return show(heading("Decisions", "The latest first."), _decisions(status))


def _read_rollouts() -> tuple[dict[str, str], RolloutStatus | None, Html | None]:
    """Return `(options, status, warning)` for the Rollouts page.

    `options` maps each rollout's id to its caption in the selector. `status` is the status of the rollout that the URL
    names. If the URL names none, the newest rollout is used, preferring those that are running. `status` is None if
    there are no rollouts. `warning` is set if that rollout is overdue for a check.
    """
    every = use(Rollouts).statuses()
    options = {
        rollout.id: f"{rollout.candidate_ref}, a {rollout.mode} started {view.format_time(rollout.started_ns)[:-3]}"
        + ("" if rollout.state == "running" else f", {rollout.state.replace('_', ' ')}")
        for rollout in (status.rollout for status in every)
    }
    default = min(every, key=lambda status: status.rollout.state != "running", default=None)
    status = use(Rollouts).status(view.get("rollout")) if view.get("rollout") else default
    return options, status, _stale_warning(status) if status else None


def _announcements(options: dict[str, str], shown: str) -> Content:
    """Return a notice for each rollout that has started since the page was opened, and that the visitor has not viewed.

    `options` maps every rollout's id to its caption. `shown` is the id of the rollout that the page shows now.
    """
    seen = view.page_memory().setdefault("seen", set(options))
    seen.add(shown)
    return [
        tag(
            "p.warning",
            f"A new rollout: {caption}. ",
            link("Show it →", view.here(rollout=new, offset=None)),
            role="status",
        )
        for new, caption in options.items()
        if new not in seen
    ]


def _stale_warning(status: RolloutStatus) -> Html | None:
    checked = status.latest.time_ns
    if not is_stale(status):
        return None
    cause = f"Nothing has checked this rollout since {view.format_time(checked)}."
    command = f"`checkrein rollout status {status.rollout.name}`"
    is_watch = status.rollout.mode == "watch"
    fix = (
        f"{command} starts a controller." if is_watch else f"Its next task starts a controller, and so does {command}."
    )
    return tag("p.warning", with_code(f"{cause} {fix}"))


def _promote(status: RolloutStatus) -> None:
    rollout, is_ready = status.rollout, status.latest.ready

    def promote(_: Fields) -> ActionResult:
        _check_running(rollout.id)
        return ActionResult(use(Rollouts).promote(rollout.id, force=not is_ready).reason)

    form = Form(f"promote-{rollout.id}-{is_ready}")
    with st.popover("Promote", type="primary" if is_ready else "secondary"):
        show(
            tag("div", version(rollout.candidate_ref), f" becomes {PRODUCTION}, for every user."),
            None if is_ready else tag("b.error", "It is not shown to be safe."),
        )
        text = "Yes, promote" if is_ready else "Promote without evidence"
        st.button(text, type="primary", **form.button("promote", promote))


def _roll_back(status: RolloutStatus) -> None:
    rollout = status.rollout

    def roll_back(fields: Fields) -> ActionResult:
        _check_running(rollout.id)
        return ActionResult(use(Rollouts).rollback(rollout.id, why=fields["why"].strip() or None).reason)

    form = Form(f"rollback-{rollout.id}")
    with st.popover("Roll back"), st.form(form.key, border=False, width=380):
        show(tag("div", "The rollout ends, and ", version(rollout.baseline_ref), " serves every user."))
        st.text_input("Reason, for the audit log", key=form.field("why"))
        st.form_submit_button("Yes, roll back", type="primary", **form.button("roll-back", roll_back))


def _stop(status: RolloutStatus) -> None:
    def stop(_: Fields) -> ActionResult:
        _check_running(status.rollout.id)
        return ActionResult(use(Rollouts).stop(status.rollout.id).reason)

    form = Form(f"stop-{status.rollout.id}")
    with st.popover("Stop watching"):
        show(tag("div", "The watch ends with no verdict. The traffic stays where it is."))
        st.button("Yes, stop", type="primary", **form.button("stop", stop))


def _check_running(rollout_id: str) -> None:
    if (status := use(Rollouts).status(rollout_id)).rollout.state != "running":
        raise ConflictError(f"Your decision came too late, and changed nothing. {status.reason}")


def _decisions(status: RolloutStatus) -> Html:
    rows: list[list[Content]] = [
        [
            tag("span.nowrap", view.format_time(decision.time_ns)),
            badge(decision.action.replace("_", " "), TONES.get(decision.action, "")),
            percent(decision.share or (None if status.rollout.mode == "watch" else 0)),
            decision.by,
            with_code(decision.reason),
        ]
        for decision in reversed(status.decisions)
    ]
    return table(["Time", "Decision", "Share", "By", "Reason"], rows, numbers=["Share"])


def _draw_guards(status: RolloutStatus, history: list[RolloutCheck]) -> None:
    """Draw a chart for each guard (monitored metric) of a rollout.

    Each chart shows the difference between the candidate and the baseline over time, with its confidence interval. A
    dashed line marks the margin, which is the largest acceptable loss.
    """
    every = status.latest.guards
    if not status.latest.units:
        return show(heading(GUARDS_TITLE, "Nothing has been tested yet."))
    key = "The line is the estimated change, and the band its 95% interval, which stays valid however often you look. "
    key += "The dashed margin is the worst change that is accepted. "
    key += "A guard can be safe before the band clears the margin, because the test of safety is one-sided."
    show(heading(GUARDS_TITLE, key))
    across = 2 if len(every) in (2, 4) else 3
    columns = (column for _ in every[::across] for column in st.columns(across, gap="medium"))
    for number, (guard, column) in enumerate(zip(every, columns, strict=False)):
        with column:
            scale = GuardScale.of(guard, status.plan)
            show(_guard_title(guard, scale))
            if guard.difference is not None and not lacks_cost_data(guard):
                plot(_guard_figure(guard, scale, history, _time_axis(status)), f"guard-{number}", HEIGHT)
    return None


def _draw_ramp(status: RolloutStatus) -> None:
    rollout, shares = status.rollout, status.plan.shares
    show(heading("The ramp", f"The share of users who get the candidate. The plan: {', '.join(map(percent, shares))}."))
    time_axis = _time_axis(status)
    steps = [*((decision.time_ns, decision.share) for decision in status.decisions), (time_axis.end_ns, rollout.share)]
    line = {
        "type": "scatter",
        "mode": "lines",
        "x": [time_axis.position(moment) for moment, _ in steps],
        "y": [share for _, share in steps],
        "line": {"shape": "hv", "color": colour_of(rollout.candidate_ref)},
        "fill": "tozeroy",
        "fillcolor": translucent(colour_of(rollout.candidate_ref)),
        "hovertemplate": "%{y}<extra></extra>",
    }
    top = max(shares[-1], rollout.share)
    axis = {"tickformat": ".3~%", "tickvals": [*shares, 1], "range": [0, 1.1 * top]}
    plot({"data": [line], "layout": {"yaxis": axis, "xaxis": time_axis.layout()}}, "ramp", HEIGHT)


def _time_axis(status: RolloutStatus) -> TimeAxis:
    rollout = status.rollout
    return TimeAxis(rollout.started_ns, time.time_ns() if rollout.state == "running" else rollout.changed_ns)


def _guard_title(guard: GuardEvidence, scale: GuardScale) -> Html:
    levels = f"Candidate {scale.level(guard.candidate)}"
    if guard.baseline is not None:  # the guard on missing traffic has no baseline value
        levels = f"Baseline {scale.level(guard.baseline)}, candidate {scale.level(guard.candidate)}"
    interval = "" if guard.low is None else f". Change: {scale.interval_text(guard)}"
    hint = (
        f"Evidence of harm is at {evidence_progress(guard.harm, guard.harm_needed)} of the amount that decides. "
        f"Evidence of safety is at {evidence_progress(guard.safety, guard.safety_needed)} of the amount that passes "
        "this guard, which it can reach before the band clears the margin."
    )
    name = tag("b", scale.label, title=COST_NOTE if scale.kind == "cost" else None)
    direction = tag("span.muted", f"{'higher' if scale.higher_is_better else 'lower'} is better")
    verdict = badge(guard.verdict, _VERDICT_TONES.get(guard.verdict, ""), hint)
    if lacks_cost_data(guard):
        verdict = badge(NO_COST_DATA)
    remark = guard_remark(guard)
    return tag(
        "div",
        tag("div.byline", name, verdict, None if remark else direction),
        tag("div.muted", remark or levels + interval),
    )


def _guard_figure(
    guard: GuardEvidence, scale: GuardScale, history: list[RolloutCheck], time_axis: TimeAxis
) -> dict[str, Any]:
    checks = [(check.time_ns, each) for check in history for each in check.guards if each.name == guard.name]
    seen = [(time_axis.position(time_ns), each) for time_ns, each in checks]
    colour = _COLOURS.get(guard.verdict, SKY)

    def line(name: str, part: str, **style: Any) -> dict[str, Any]:
        values = [getattr(each, part) for _, each in seen]
        ys = [None if value is None else scale.change(value) for value in values]
        return {"type": "scatter", "name": name, "x": [x for x, _ in seen], "y": ys, "mode": "lines"} | style

    edge, margin = {"width": 1, "color": colour}, scale.change(guard.margin)
    upper, lower = ("low", "high") if scale.higher_is_better else ("high", "low")  # the ends of the interval of losses
    marks = [
        line("at most", upper, line=edge),
        line("at least", lower, line=edge, fill="tonexty", fillcolor=translucent(colour)),
        line(
            "estimate", "difference", mode="lines+markers", line={"color": colour}, marker={"size": 6}, cliponaxis=False
        ),
    ]
    x_axis = time_axis.layout()
    if time_axis.has_clock_change:  # plotly would show a position as if it were the time
        marks[-1]["hovertext"] = [view.format_time(time_ns) for time_ns, _ in checks]
        x_axis["hoverformat"] = " "
    if guard.low is not None and guard.high is not None:  # so that a single check still shows its interval
        latest = {"x": [seen[-1][0]] * 2, "y": [*map(scale.change, (guard.low, guard.high))], "hoverinfo": "skip"}
        marks.append({"type": "scatter", "mode": "lines", "line": {"color": colour, "width": 3}} | latest)
    across = {"type": "line", "xref": "paper", "x0": 0, "x1": 1}
    label = {"text": f"margin {scale.change_text(guard.margin)}", "textposition": "start"}
    label["yanchor"] = "top" if scale.higher_is_better else "bottom"  # on the side away from zero
    shapes = [
        across | {"y0": 0, "y1": 0, "line": {"color": GREY, "width": 1}},
        across | {"y0": margin, "y1": margin, "line": {"color": GREY, "dash": "dash", "width": 1.5}, "label": label},
    ]
    # The first intervals are very wide, so the axis is fitted to the latest.
    ends = [0, margin, *(scale.change(end) for end in (guard.low, guard.difference, guard.high) if end is not None)]
    padding, limit = 0.5 * (max(ends) - min(ends)), abs(scale.change(1.05))
    axis = {"range": [max(min(ends) - padding, -limit), min(max(ends) + padding, limit)], "nticks": 5}
    axis["hoverformat"] = "+.1f" if scale.kind == "rate" else "+.2f"
    layout = {"showlegend": False, "hovermode": "x unified", "shapes": shapes, "yaxis": axis}
    return {"data": marks, "layout": layout | {"xaxis": x_axis}}


def _draw_shadow_pairs(status: RolloutStatus) -> None:
    comparison, start = compare_shadow(status), view.offset()
    if not comparison.pairs:
        return
    show(heading("Shadow against production", "Paired, on the same tasks."), report(comparison.report()))
    pairs = comparison.pairs[::-1]
    pairs.sort(key=_differences_first)
    shown = pairs[start : start + PAGE_SIZE]
    traces = use(Store).traces(TraceQuery(Filter(where={"trace": [pair.trace_id for pair in shown]}))).traces
    inputs = {trace.trace_id: trace.input for trace in traces}
    show(
        heading("The pairs", "Pairs that differ come first."),
        table(["Task", "Production", "Shadow", ""], (_pair_row(pair, inputs.get(pair.trace_id)) for pair in shown)),
        pager(len(comparison.pairs), PAGE_SIZE, start),
    )


def _differences_first(pair: ShadowPair) -> tuple[bool, bool]:
    ends_alike = not pair.sides or pair.sides[0].status == pair.sides[1].status
    return ends_alike, pair.same_calls is not False


def _pair_row(pair: ShadowPair, asked: str | None) -> list[Content]:
    shadow = pair.candidate and pair.candidate.trace_id
    task = link(shorten(asked or pair.trace_id, 90), view.to("trace", id=pair.trace_id))
    return [
        [task, badge("left out", "warn", WHY_LEFT_OUT[pair.left_out]) if pair.left_out else None],
        _pair_side(pair.baseline),
        _pair_side(pair.candidate),
        link("Diff →", view.to("diff", id=pair.trace_id, other=shadow), "nowrap") if shadow else None,
    ]


def _pair_side(side: PairSide | None) -> Content:
    if side is None:
        return "-"
    scores = "".join(f" · {name} {value:g}" for name, value in side.scores.items() if value is not None)
    cost = "" if side.cost_usd is None else f" · {dollars(side.cost_usd)}"
    return [
        status(side.status),
        tag("span.data", " ", shorten(", ".join(side.tools), 60) or "no tool"),
        tag("div.muted", duration(side.latency_ms), cost, map(cost_badge, side.cost_notes), scores),
    ]
