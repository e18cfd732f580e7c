"""A shadow's pairs: production's task beside the candidate's try at it."""

from ...core.backend import use
from ...core.display import dollars, duration, shorten
from ...evals.shadowing import ShadowPair, Side, compare_shadow
from ...evals.shadowing.comparison import WHY_LEFT_OUT
from ...harness.rollouts.record import Rollout
from ...tracing.queries import Filter, TraceQuery
from ...tracing.store import Store
from .. import view
from ..markup import Content, show, tag
from ..parts import badge, cost_badge, heading, link, pager, report, status, table

PAGE_SIZE = 10


def shadow_pairs(rollout: Rollout) -> None:
    comparison, start = compare_shadow(rollout.id), view.offset()
    if not comparison.pairs:
        return
    show(heading("Shadow against production", "Paired, on the same tasks."), report(comparison.report()))
    pairs = comparison.pairs[::-1]
    pairs.sort(key=_likeness)
    shown = pairs[start : start + PAGE_SIZE]
    traces = use(Store).traces(TraceQuery(Filter(where={"trace": [pair.trace_id for pair in shown]}))).traces
    inputs = {trace.trace_id: trace.input for trace in traces}
    show(
        heading("The pairs", "Those that differ come first."),
        table(["Task", "Production", "Shadow", ""], (_pair_row(pair, inputs.get(pair.trace_id)) for pair in shown)),
        pager(len(comparison.pairs), PAGE_SIZE, start),
    )


def _likeness(pair: ShadowPair) -> tuple[bool, bool]:
    ends_alike = not pair.sides or pair.sides[0].status == pair.sides[1].status
    return ends_alike, pair.same_calls is not False


def _pair_row(pair: ShadowPair, asked: str | None) -> list[Content]:
    shadow = pair.candidate and pair.candidate.trace_id
    task = link(shorten(asked or pair.trace_id[:12], 90), view.to("trace", id=pair.trace_id))
    return [
        [task, badge("left out", "warn", WHY_LEFT_OUT[pair.left_out]) if pair.left_out else None],
        _side(pair.baseline),
        _side(pair.candidate),
        link("Diff →", view.to("diff", id=pair.trace_id, other=shadow), "nowrap") if shadow else None,
    ]


def _side(side: Side | None) -> Content:
    if side is None:
        return "-"
    scores = "".join(f" · {name} {value:g}" for name, value in side.scores.items() if value is not None)
    cost = "" if side.cost_usd is None else f" · {dollars(side.cost_usd)}"
    return [
        status(side.status),
        tag("span.data", " ", shorten(", ".join(side.tools), 60) or "no tool"),
        tag("div.muted", duration(side.latency_ms), cost, map(cost_badge, side.cost_notes), scores),
    ]
