"""The Diff page: two traces side by side, and the step at which they diverge."""

import streamlit as st

from ...core.backend import use
from ...core.display import count, duration, shorten
from ...harness.replays.trace_diff import StepPair, TraceDiff, diff_traces, fork_step, step_action, step_outcome
from ...tracing.queries.cost_text import format_trace_cost
from ...tracing.queries.records import Filter, TraceQuery
from ...tracing.span import trace_id_in
from ...tracing.store import Store, load_trace
from ...tracing.traces.trace import Trace, TraceSpan
from .. import view
from ..bad_values import beside_box
from ..elements import (
    cost_badge,
    diff_pane,
    error_block,
    heading,
    link,
    page_header,
    pager,
    status,
    text_block,
    version,
)
from ..markup import Content, Html, show, tag
from ..panels.transcript import is_replayed, step_cost, trace_in_view, trace_tabs

QUESTION = "Where do these two traces diverge?"
TRACES_OFFERED, PAGE_SIZE = 20, 100


def draw() -> None:
    old, top = trace_in_view(), st.container()
    key = "case" if old.top.facts.get("case") else "agent"
    similar = _similar_traces(old, key)
    with st.container(width=760):
        options = {"": "Not chosen"} | similar
        other = view.select("The other trace: choose one, or paste its id", "other", options, typed=True).strip()
        with beside_box():
            new = load_trace(trace_id_in(other) or other) if other else None
    if new is None:
        with top:
            show(page_header(QUESTION, "Choose a trace to compare with this one."), trace_tabs(old))
        offered = [tag("div", link(text, view.here(other=trace_id))) for trace_id, text in similar.items()]
        listed = tag("div.preview", offered or tag("span.muted", "There is none. Paste any trace's id above."))
        choices = tag("div.side", tag("div.byline", tag("b", f"Other traces of the same {key}")), listed)
        return show(tag("div.sides", _summary("This trace", old), choices))
    found, start = diff_traces(old, new), view.offset()
    with top:
        show(page_header(QUESTION, _sentence(old, new, found)), trace_tabs(old))
    step = fork_step(new)
    other_title = f"The fork at step {step}" if step else "The other trace"
    return show(
        tag("div.sides", _summary("This trace", old), _summary(other_title, new)),
        ([heading(each.heading), diff_pane(each.lines())] for each in found.differences),
        heading("Step by step", "Steps that are the same are dimmed.") if found.pairs else None,
        (_pair(old, new, pair, pair is found.divergence) for pair in found.pairs[start : start + PAGE_SIZE]),
        pager(len(found.pairs), PAGE_SIZE, start),
    )


def _similar_traces(trace: Trace, key: str) -> dict[str, str]:
    """Return the latest other traces that have the same value as `trace` for the attribute `key`.

    The result maps each trace id to a caption for a select box.
    """
    page = use(Store).traces(TraceQuery(Filter(where={key: [trace.top.facts.get(key)]}), limit=TRACES_OFFERED))
    return {
        each.trace_id: " · ".join(
            [each.trace_id[:8], each.run or each.purpose, each.status, shorten(each.input or each.name, 60)]
        )
        for each in page.traces
        if each.trace_id != trace.trace_id
    }


def _sentence(old: Trace, new: Trace, found: TraceDiff) -> Content:
    ends = (
        f"Each trace {_end(old)}." if old.status == new.status else f"This one {_end(old)}, and the other {_end(new)}."
    )
    if not found.divergence:
        return ["Their steps are the same. ", tag("span.light", ends)]
    return [f"They diverge at step {found.step}. ", tag("span.light", ends)]


def _end(trace: Trace) -> str:
    return f"is {trace.status}" if trace.status in ("suspended", "incomplete") else trace.status


def _summary(title: str, trace: Trace) -> Html:
    ref, error = trace.top.facts.get("version"), trace.top.error
    is_cached = any(span.cost_source == "cached" for span in trace.model_calls)
    tokens = f"{count(trace.tokens('input_tokens'))} → {count(trace.tokens('output_tokens'))} tokens"
    facts: dict[str, Content] = {
        "Version": ref and version(ref),
        "Took": [
            f"{duration(trace.duration_ms)} · {tokens} · {format_trace_cost(trace)}",
            cost_badge("cached") if is_cached else None,
        ],
        "Scores": ", ".join(f"{name} {value:g}" for name, value in trace.scores.items()),
        "Error": error and error_block(error),
        "Output": None if trace.output is None else text_block(trace.output),
    }
    opener = link("Open trace →", view.to("trace", id=trace.trace_id), "end")
    return tag(
        "div.side",
        tag("div.byline", tag("b", title), status(trace.status), opener),
        tag("div.fields", ([tag("span.muted", name), tag("div", fact)] for name, fact in facts.items() if fact)),
    )


def _pair(old: Trace, new: Trace, pair: StepPair, diverges_here: bool) -> Html:
    def side(trace: Trace, span: TraceSpan | None) -> Html:
        if span is None:
            return tag("div.turn.tool.muted", "Not repeated before the fork" if pair.is_same else "No such step")
        return tag(
            f"div.turn.{'failed' if span.error else ''}.{'selected' if diverges_here else ''}",
            tag(
                "div.byline",
                tag("b.data", shorten(step_action(span), 200)),
                step_cost(span) if is_replayed(span) else None,
                link(f"step {span.step}", view.to("replay", id=trace.trace_id, step=span.step), "end"),
            ),
            error_block(step_outcome(span)) if span.error else text_block(step_outcome(span), folded=pair.is_same),
        )

    is_dim = pair.is_same and not diverges_here
    return tag(f"div.sides.aligned.{'same' if is_dim else ''}", side(old, pair.old), side(new, pair.new))
