"""Trace: what happened in this task?"""

from ...core.display import duration, plural, shorten
from ...core.errors import CheckreinError
from ...core.jsontext import to_text
from ...tracing import names
from ...tracing.conversation import Turn, has_turn, on_the_side, turns
from ...tracing.store import load_trace
from ...tracing.trace import Trace, TraceSpan
from ...tracing.words import trace_cost
from .. import view
from ..filters import condition
from ..markup import Content, Html, show, tag
from ..parts import badge, heading, link, page_header, pager, subpages, version
from .growth import context_growth
from .keeping import dataset_form, score_form
from .transcript import transcript
from .waterfall import legend, waterfall

PAGE_SIZE = 300  # spans
_LABELS = ("agent", "version", "run", "case", "user", "conversation", "env", "purpose")


def draw() -> None:
    trace = trace_in_view()
    place = next((n for n, span in enumerate(trace.spans) if span.span.span_id == view.get("span")), None)
    selected = None if place is None else trace.spans[place]
    start = view.offset() if place is None else place // PAGE_SIZE * PAGE_SIZE
    spans = trace.spans[start : start + PAGE_SIZE]
    said = _turns_of(trace, spans)
    chosen = next((turn for turn in said if selected and turn.span is selected), None)
    show(
        page_header("What happened in this task?", _sentence(trace), "bad" if trace.status == "failed" else ""),
        trace_tabs(trace),
        tag("div.chips.spaced", _source(trace), _labels(trace), _scores(trace)),
        tag(
            "div.sides",
            tag("div", heading("Steps", legend()), waterfall(trace, spans, selected)),
            tag(
                "div",
                heading("Conversation", [view.moment(trace.start_ns), " · ", tag("span.data", trace.trace_id)]),
                transcript(trace, said, chosen),
            ),
        ),
        pager(len(trace.spans), PAGE_SIZE, start),
    )
    context_growth(trace)
    score_form(trace)
    dataset_form(trace)


def trace_in_view() -> Trace:
    if not view.get("id"):
        raise CheckreinError("The address names no trace. Choose one under Traces.")
    return load_trace(view.get("id"))


def trace_tabs(trace: Trace) -> Html:
    titles = {"trace": "The whole trace", "replay": "Step through and fork", "diff": "Diff with another"}
    return subpages(titles, id=trace.trace_id)


def _source(trace: Trace) -> Html | None:
    """A replay, a fork or a shadow leads to the trace that it follows."""
    if not (source := trace.top.span.attributes.get(names.SOURCE)):
        return None
    text = [tag("span.muted", "follows "), str(source)[:12]]
    return link(text, view.to("diff", id=str(source), other=trace.trace_id), "chip")


def _sentence(trace: Trace) -> Content:
    name = shorten(trace.top.facts.get("agent") or trace.top.name, 60)
    outcome = {"suspended": "was suspended after", "incomplete": "has not reported its end after"}.get(
        trace.status, f"{trace.status} {'in' if trace.status == 'completed' else 'after'}"
    )
    calls = trace.model_calls + trace.tool_calls
    work = f"{plural(len(trace.model_calls), 'model call')} and {plural(len(trace.tool_calls), 'tool call')}"
    failed = [span for span in calls if span.error]
    first = min(failed, key=lambda span: span.span.start_ns, default=None)
    failures = link(f" {plural(len(failed), 'call')} failed.", view.here(span=first.span.span_id)) if first else None
    cause = tag("div.cause.error", shorten(trace.top.error, 300)) if trace.top.error else None
    details = tag("span.light", f", with {work}{_cost_clause(trace)}.", failures)
    return [f"{name} {outcome} {duration(trace.duration_ms)}", details, cause]


def _cost_clause(trace: Trace) -> str:
    if trace.priced_usd is None:
        return ", at an unknown cost because its calls are unpriced" if trace.unpriced_calls else ""
    aside = {span.facts["purpose"].replace("_", " ") for span in trace.spans if on_the_side(span, trace)}
    without = f", not counting the {' and the '.join(sorted(aside))}" if aside else ""
    return f", for {trace_cost(trace)}{without}"


def _labels(trace: Trace) -> list[Html]:
    """Each leads to the traces that share it."""
    labels = {key: trace.top.facts.get(key) for key in _LABELS}
    labels |= {f"meta.{key}": to_text(value) for key, value in trace.metadata.items()}
    chips = []
    for key, value in labels.items():
        if value:
            text: Content = version(value) if key == "version" else shorten(value, 40)
            like = {"run": value} if key == "run" else {"where": condition(key, value)}
            chips.append(link([tag("span.muted", f"{key} "), text], view.to_unfiltered("traces", **like), "chip"))
    return chips


def _scores(trace: Trace) -> list[Html]:
    latest = {score.name: score for score in trace.all_scores}
    return [
        tag(
            "span.chip.current",
            tag("span.muted", "score "),
            f"{score.name} ",
            tag("b", f"{score.value:g}"),
            badge(score.source),
            tag("span.muted", f" {shorten(score.comment, 200)}") if score.comment else None,
        )
        for score in latest.values()
    ]


def _turns_of(trace: Trace, spans: list[TraceSpan]) -> list[Turn]:
    """The turns that these spans made, each with the words from outside that led to it."""
    if len(spans) == len(trace.spans):
        return list(turns(trace))
    left = {id(span) for span in spans if has_turn(span, trace)}
    kept: list[Turn] = []
    leading: list[Turn] = []
    for turn in turns(trace):
        leading.append(turn)
        if turn.span is None:
            continue
        if not left:
            return kept
        if id(turn.span) in left:
            left.remove(id(turn.span))
            kept += leading
        leading = []
    return kept + leading
