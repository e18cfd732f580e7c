"""A trace's spans on its time line. The selected span opens in place."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...core.display import count, duration
from ...tracing.conversation import branch_of, is_aside, on_the_side
from ...tracing.trace import Trace, TraceSpan
from .. import view
from ..colours import GREEN, GREY, SKY, VERMILION
from ..markup import Content, Html, tag
from ..parts import link, text_block
from .transcript import sent_messages, step_badges, step_cost, tokens

MAX_INDENT = 8
_COLOURS = {"model": SKY, "tool": GREEN}


def waterfall(trace: Trace, spans: Sequence[TraceSpan], selected: TraceSpan | None) -> Html:
    headers = [tag("b", "Step"), tag("span"), *(tag("b.number", word) for word in ("Time", "Tokens", "Cost"))]
    last_attempts = {id(span) for span in trace.steps}
    rows = [
        [
            _row(trace, span, span is selected, retried=span.step is not None and id(span) not in last_attempts),
            _detail(trace, span) if span is selected else None,
        ]
        for span in spans
    ]
    return tag("div.pane", tag("div.step.muted", headers), rows)


def legend() -> Content:
    colours = _COLOURS | {"✕ error": VERMILION}
    return [[tag("span.dot", style=f"background:{colour}"), word, "\u2003"] for word, colour in colours.items()]


def _row(trace: Trace, span: TraceSpan, selected: bool, retried: bool) -> Html:
    whole, aside = trace.duration_ms or 1, on_the_side(span, trace)
    start = min(max((span.span.start_ns - trace.start_ns) / 1e6 / whole, 0), 0.98)
    width = min(span.duration_ms / whole, 1 - start)
    colour = VERMILION if span.error else GREY if aside else _COLOURS.get(span.call or "", GREY)
    name = [
        tag("span.muted", f"{span.step} ") if span.step else None,
        tag("b.error", "✕ retried " if retried else "✕ ") if span.error else None,
        f"{span.facts['purpose'].replace('_', ' ')}: " if aside else None,
        tag("span.muted", f"branch {branch}: ") if (branch := branch_of(span, trace)) else None,
        tag("span.muted", "aside: ") if is_aside(span) else None,
        span.name,
    ]
    return tag(
        f"a.step.{'selected' if selected else ''}.{'aside' if aside else ''}",
        tag("span.name", name, style=f"padding-left:{min(span.depth, MAX_INDENT) * 0.6:.1f}rem", title=span.name),
        tag("div", tag("div.bar", style=f"margin-left:{start:.2%};width:{width:.2%};background:{colour}")),
        tag("span.number", duration(span.duration_ms)),
        tag("span.number", tokens(span) if span.call == "model" else None),
        tag("span.number", step_cost(span)),
        href=view.here(span=None if selected else span.span.span_id),
    )


def _detail(trace: Trace, span: TraceSpan) -> Html:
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
        "Began": view.moment(raw.start_ns),
        "Model": span.facts.get("model"),
        "Tokens": ", ".join(f"{count(number)} {word}" for word, number in counts.items() if number is not None),
        "Searches": count(searches) if searches else None,
        "Cost": step_cost(span) and [step_cost(span), step_badges(span), _price_source(span)],
        "Error": span.error and tag("div.text.error", span.error),
        "Input": None if is_model or span.input is None else text_block(span.input),
        "Output": None if is_model or span.output is None else text_block(span.output),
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


def _price_source(span: TraceSpan) -> Html | None:
    sources = {"billed": "as billed", "user": "at your price", "recorded": "as recorded", "list": "at the list price"}
    source = span.inexact or sources.get(span.cost_source or "")
    return tag("span.muted", f" {source}") if source else None


def _attributes(values: Mapping[str, Any]) -> Html:
    rows = ([tag("span.data.muted", key), text_block(value, folded=True)] for key, value in values.items())
    return tag("div.fields.attributes", rows)
