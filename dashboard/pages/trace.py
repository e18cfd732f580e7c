"""The Trace page, which shows one trace's spans, its conversation, and the input tokens of each model call.

It also has forms to score the trace, and to save it as a case in a dataset.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import plotly.graph_objects as go
import streamlit as st

from ...core.backend import use
from ...core.display import count, duration, plural, shorten
from ...core.errors import CheckreinError
from ...core.jsontext import parse_or_keep, to_text
from ...tracing import names
from ...tracing.queries.cost_text import format_trace_cost
from ...tracing.scores import Score
from ...tracing.store import SpanWriter
from ...tracing.tracebacks import split_traceback, without_traceback
from ...tracing.traces.conversation import ConversationTurn, branch_of, has_side_purpose, has_turn, is_side_call, turns
from ...tracing.traces.trace import Trace, TraceSpan
from .. import view
from ..actions import ActionResult, Fields, Form
from ..charts import BLUE, GREEN, GREY, ORANGE, PURPLE, SKY, VERMILION, plot
from ..elements import badge, error_block, heading, link, page_header, pager, text_block, version
from ..filters import condition
from ..markup import Content, Html, show, tag
from ..panels.dataset_files import DATASETS, add_task, dataset_names
from ..panels.documents import document_list, retrieved_documents
from ..panels.related_traces import related_links
from ..panels.transcript import sent_messages, step_badges, step_cost, tokens, trace_in_view, trace_tabs, transcript

PAGE_SIZE = 300  # spans
_LABELS = ("agent", "version", "run", "case", "user", "conversation", "env", "release", "purpose")
MAX_INDENT = 8
_COLOURS = {"model": SKY, "tool": GREEN}
MAX_BARS = 300
MIN_BARS = 12  # so that two bars do not fill the chart
_PARTS = {"system": PURPLE, "tools": ORANGE, "memory": GREEN, "history": SKY}


def draw() -> None:
    trace = trace_in_view()
    shown = trace.shown_spans
    place = next((n for n, span in enumerate(shown) if span.span.span_id == view.get("span")), None)
    selected = None if place is None else shown[place]
    start = view.offset() if place is None else place // PAGE_SIZE * PAGE_SIZE
    spans = shown[start : start + PAGE_SIZE]
    page_turns = _turns_of(trace, spans)
    chosen = next((turn for turn in page_turns if selected and turn.span is selected), None)
    show(
        page_header("What happened in this task?", _sentence(trace), "bad" if trace.status == "failed" else ""),
        trace_tabs(trace),
        related_links(trace),
        tag("div.chips.spaced", _labels(trace), _scores(trace)),
        tag(
            "div.sides",
            tag("div", heading("Steps", _legend(trace)), _waterfall(trace, spans, selected)),
            tag(
                "div",
                heading("Conversation", [view.format_time(trace.start_ns), " · ", tag("span.data", trace.trace_id)]),
                transcript(trace, page_turns, chosen),
            ),
        ),
        pager(len(shown), PAGE_SIZE, start),
        retrieved_documents(trace),
    )
    _draw_context_chart(trace)
    _draw_score_form(trace)
    _draw_dataset_form(trace)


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
    cause = tag("div.cause.error", shorten(without_traceback(trace.top.error), 300)) if trace.top.error else None
    details = tag("span.light", f", with {work}{_cost_clause(trace)}.", failures)
    return [f"{name} {outcome} {duration(trace.duration_ms)}", details, cause]


def _cost_clause(trace: Trace) -> str:
    if trace.priced_usd is None:
        return ", at an unknown cost because its calls are unpriced" if trace.unpriced_calls else ""
    purposes = {span.facts["purpose"].replace("_", " ") for span in trace.spans if has_side_purpose(span, trace)}
    without = f", not counting the {' and the '.join(sorted(purposes))}" if purposes else ""
    return f", for {format_trace_cost(trace)}{without}"


def _labels(trace: Trace) -> list[Html]:
    """Return a small link for each identifying value of the trace, such as its version or a metadata entry.

    Each link leads to the list of traces that have the same value.
    """
    labels = {key: trace.top.facts.get(key) for key in _LABELS}
    labels |= {f"meta.{key}": to_text(value) for key, value in trace.metadata.items()}
    chips = []
    for key, value in labels.items():
        if value:
            text: Content = version(value) if key == "version" else shorten(value, 40)
            like = {"run": value} if key == "run" else {"where": condition(key, value)}
            like |= {"order": "oldest"} if key == "conversation" else {}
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


def _turns_of(trace: Trace, spans: list[TraceSpan]) -> list[ConversationTurn]:
    """Return the turns of the trace's conversation that `spans` produced, where `spans` is one page of its spans.

    The user and system messages that led to each of those turns are included before it.
    """
    if len(spans) == len(trace.shown_spans):
        return list(turns(trace))
    left = {id(span) for span in spans if has_turn(span, trace)}
    kept: list[ConversationTurn] = []
    leading: list[ConversationTurn] = []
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


def _waterfall(trace: Trace, spans: Sequence[TraceSpan], selected: TraceSpan | None) -> Html:
    """Render `spans` as a waterfall chart, with one bar per span on the trace's time axis.

    The details of the `selected` span appear below its row.
    """
    headers = [tag("b", "Step"), tag("span"), *(tag("b.number", word) for word in ("Time", "Tokens", "Cost"))]
    last_attempts = {id(span) for span in trace.steps}
    rows = [
        [
            _span_row(trace, span, span is selected, retried=span.step is not None and id(span) not in last_attempts),
            _span_detail(trace, span) if span is selected else None,
        ]
        for span in spans
    ]
    return tag("div.pane", tag("div.step.muted", headers), rows)


def _legend(trace: Trace) -> Content:
    colours = _COLOURS | ({"retrieval": PURPLE} if trace.retrievals else {}) | {"✕ error": VERMILION}
    return [[tag("span.dot", style=f"background:{colour}"), word, "\u2003"] for word, colour in colours.items()]


def _span_row(trace: Trace, span: TraceSpan, selected: bool, retried: bool) -> Html:
    whole, is_side = trace.duration_ms or 1, has_side_purpose(span, trace)
    start = min(max((span.span.start_ns - trace.start_ns) / 1e6 / whole, 0), 0.98)
    width = min(span.duration_ms / whole, 1 - start)
    own_colour = _COLOURS.get(span.call or "", PURPLE if span.is_retrieval else GREY)
    colour = VERMILION if span.error else GREY if is_side else own_colour
    name = [
        tag("span.muted", f"{span.step} ") if span.step else None,
        tag("b.error", "✕ retried " if retried else "✕ ") if span.error else None,
        f"{span.facts['purpose'].replace('_', ' ')}: " if is_side else None,
        tag("span.muted", f"branch {branch}: ") if (branch := branch_of(span, trace)) else None,
        tag("span.muted", "side call: ") if is_side_call(span) else None,
        span.name,
    ]
    return tag(
        f"a.step.{'selected' if selected else ''}.{'side-purpose' if is_side else ''}",
        tag("span.name", name, style=f"padding-left:{min(span.depth, MAX_INDENT) * 0.6:.1f}rem", title=span.name),
        tag("div", tag("div.bar", style=f"margin-left:{start:.2%};width:{width:.2%};background:{colour}")),
        tag("span.number", duration(span.duration_ms)),
        tag("span.number", tokens(span) if span.call == "model" else None),
        tag("span.number", step_cost(span)),
        href=view.here(span=None if selected else span.span.span_id),
    )


def _span_detail(trace: Trace, span: TraceSpan) -> Html:
    usage, raw, is_model = span.usage, span.span, span.call == "model"
    counts = {
        "input": usage.input_tokens,
        "read from cache": usage.cache_read_tokens,
        "written to cache": usage.cache_write_tokens,
        "output": usage.output_tokens,
        "reasoning": usage.reasoning_tokens,
        "audio input": usage.input_audio_tokens or None,
        "audio output": usage.output_audio_tokens or None,
        "image input": usage.input_image_tokens or None,
        "image output": usage.output_image_tokens or None,
    }
    searches = (usage.web_searches or 0) + (usage.file_searches or 0)
    facts: dict[str, Content] = {
        "Started": view.format_time(raw.start_ns),
        "Model": span.facts.get("model"),
        "Tokens": ", ".join(f"{count(number)} {word}" for word, number in counts.items() if number is not None),
        "Searches": count(searches) if searches else None,
        "Cost": step_cost(span) and [step_cost(span), step_badges(span), _price_source(span)],
        "Error": span.error and error_block(_with_traceback(span, span.error)),
        "Query": span.query and text_block(span.query),
        "Documents": None if span.documents is None or span.error else document_list(span),
        "Input": None if is_model or span.query or span.input is None else text_block(span.input),
        "Output": None if is_model or span.documents is not None or span.output is None else text_block(span.output),
    }
    identity = {"span id": raw.span_id, "parent id": raw.parent_id}
    beside = {"events": raw.events, "links": raw.links, "resource": raw.resource, "scope": raw.scope}
    return tag(
        "div.detail",
        tag("div.fields", ([tag("span.muted", name), tag("div", fact)] for name, fact in facts.items() if fact)),
        link("Fork from this step →", view.to("replay", id=trace.trace_id, step=span.step)) if span.step else None,
        sent_messages(trace, span) if is_model else None,
        tag(
            "details",
            tag("summary", "Raw attributes"),
            _attributes(raw.attributes | {name: value for name, value in (identity | beside).items() if value}),
        ),
    )


def _with_traceback(span: TraceSpan, error: str) -> str:
    """Return the text `error`, followed by the traceback that `span` recorded in an exception event, if any.

    If `error` already contains a traceback, return it unchanged.
    """
    recorded = (event["attributes"].get("exception.stacktrace") for event in reversed(span.span.events))
    traceback = split_traceback(to_text(next(filter(None, recorded), "")))[1]
    return error if split_traceback(error)[1] else f"{error}\n{traceback}".rstrip()


def _price_source(span: TraceSpan) -> Html | None:
    sources = {"billed": "as billed", "user": "at your price", "recorded": "as recorded", "list": "at the list price"}
    source = span.inexact or sources.get(span.cost_source or "")
    return tag("span.muted", f" {source}") if source else None


def _attributes(values: Mapping[str, Any]) -> Html:
    rows = ([tag("span.data.muted", key), text_block(value, folded=True)] for key, value in values.items())
    return tag("div.fields.attributes", rows)


def _draw_context_chart(trace: Trace) -> None:
    """Draw a bar chart of the input tokens of each model call in `trace`.

    For checkrein's own agents, each bar is split into system prompt, tools, memory and conversation history.
    """
    turns = (span for span in trace.steps if span.call == "model" and has_turn(span, trace))
    calls = [span for span in turns if span.usage.input_tokens][:MAX_BARS]
    if len(calls) < 2:
        return
    first, last = calls[0].usage.input_tokens, calls[-1].usage.input_tokens
    estimated = " (estimated)" if any(span.usage.estimated for span in calls) else ""
    remark = f"From {count(first)} to {count(last)} input tokens{estimated} over {plural(len(calls), 'model call')}."
    splits = [_context_parts(span) for span in calls]
    totals = [
        ("input tokens", GREY if all(splits) else SKY, [span.usage.input_tokens for span in calls]),
        ("of those, read from cache", BLUE, [_cached_tokens(span) for span in calls]),
    ]
    bars, dots = totals, []
    if all(splits):
        bars, dots = [(part, colour, [each[part] for each in splits]) for part, colour in _PARTS.items()], totals
        remark += f" The window is {count(window)}." if isinstance(window := splits[-1].get("window"), int) else ""
        remark += " The parts are estimates." if any(each.get("estimated") for each in splits) else ""
    show(heading("How the context grew", remark))
    ids, steps = [[span.span.span_id] for span in calls], [span.step for span in calls]
    each_step = {"x": steps, "customdata": ids, "hovertemplate": "step %{x}: %{y:,}"}
    figure = go.Figure(
        [go.Bar(y=y, name=name, marker_color=colour, **each_step) for name, colour, y in bars if any(y)]
        + [go.Scatter(y=y, name=name, mode="markers", marker_color=c, **each_step) for name, c, y in dots if any(y)]
    )
    figure.update_layout(barmode="stack" if dots else "overlay", yaxis_title="input tokens")
    figure.update_xaxes(title="step", type="category", range=[-0.5, max(len(calls), MIN_BARS) - 0.5])
    plot(figure, "context", 220, lambda clicked: view.go(view.here(span=clicked[0])))


def _context_parts(span: TraceSpan) -> dict[str, Any]:
    """Return the input tokens of the model call `span`, split into "system", "tools", "memory" and "history".

    Return an empty dict if those counts were not recorded. checkrein counted the parts itself before the call, so their
    sum can exceed the input tokens that the provider reported. In that case, the counts are scaled down to fit.
    """
    split = parse_or_keep(span.span.attributes.get(names.CONTEXT))
    if not isinstance(split, dict) or not all(isinstance(split.get(part), int) for part in _PARTS):
        return {}
    counted, real = sum(split[part] for part in _PARTS), span.usage.input_tokens or 0
    if counted <= real:
        return split
    return split | {part: split[part] * real // counted for part in _PARTS} | {"estimated": True}


def _cached_tokens(span: TraceSpan) -> int | None:
    usage = span.usage
    return usage.cache_read_tokens and min(usage.cache_read_tokens, usage.input_tokens or 0)


def _draw_score_form(trace: Trace) -> None:
    show(
        heading(
            "Give a score", "1 is a pass and 0 a fail, or give another range. The latest score of each name counts."
        )
    )
    form = Form(f"score-{trace.trace_id}", clears=True)
    with st.form(form.key, border=False):
        columns = st.columns([1.8, 1.3, 1.3, 1.3, 2.4, 1.6], vertical_alignment="bottom")
        columns[0].text_input("Name", "correct", key=form.field("name"))
        columns[1].number_input("Value", value=None, step=1.0, format="%g", key=form.field("value"))
        columns[2].number_input("Lowest", value=0.0, step=1.0, format="%g", key=form.field("low"))
        columns[3].number_input("Highest", value=1.0, step=1.0, format="%g", key=form.field("high"))
        columns[4].text_input("Comment", key=form.field("comment"))
        columns[5].form_submit_button("Save score", width="stretch", **form.button("save", partial(_save_score, trace)))


def _draw_dataset_form(trace: Trace) -> None:
    show(heading("Add to a dataset", f"The task's input becomes a case, in the project's {DATASETS}/ folder."))
    known = dataset_names()
    form = Form(f"dataset-{trace.trace_id}")
    with st.form(form.key, border=False):
        columns = st.columns([3.4, 4.7, 1.6], vertical_alignment="bottom")
        # A select box would drop a name that is typed without Enter.
        columns[0].text_input("Dataset, new or existing", next(iter(known), "cases.jsonl"), key=form.field("name"))
        columns[1].checkbox("Use its answer as the expected output", key=form.field("keeps_output"))
        columns[2].form_submit_button(
            "Add to dataset", width="stretch", **form.button("add", partial(_add_case, trace))
        )
    if known:
        show(tag("div.muted", f"The folder has {', '.join(known)}."))


def _save_score(trace: Trace, fields: Fields) -> ActionResult:
    name, value, comment = fields["name"].strip(), fields["value"], fields["comment"].strip()
    if value is None:
        raise CheckreinError("A score needs a value, such as 1 or 0.")
    score = Score(name, value, trace.trace_id, source="person", comment=comment or None)
    use(SpanWriter).add_scores([score.within((fields["low"], fields["high"]))])
    return ActionResult(f"Saved {name} = {value:g}.")


def _add_case(trace: Trace, fields: Fields) -> ActionResult:
    return add_task(fields["name"], trace, fields["keeps_output"])
