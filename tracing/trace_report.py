"""Renders one trace for a terminal, or as a JSON document."""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from typing import Any
from zoneinfo import ZoneInfo

from rich.console import Group, RenderableType
from rich.text import Text

from ..core.display import count, duration, plural, shorten
from ..core.jsontext import to_text
from ..core.terminal import literal_text, table
from ..core.times import format_timestamp
from . import names
from .cost.prices import format_cost
from .cost.rates import SIMULATED
from .dialects.documents import RetrievedDocument
from .queries.cost_text import format_trace_cost
from .rows import COUNT_COLUMNS
from .tracebacks import without_traceback
from .traces.conversation import branch_of, is_side_call
from .traces.finalize import TRACE_LABELS
from .traces.trace import Trace, TraceSpan

MAX_TEXT_LENGTH = 600
MAX_INDENT = 12
MAX_SHOWN_SPANS = 2_000
MAX_SHOWN_DOCUMENTS = 5  # of one search
_PRIVACY_NOTES = {names.REDACTED: "Text was redacted in", names.CONTENT_REMOVED: "No content is kept for"}


def to_document(trace: Trace) -> dict[str, Any]:
    """Return a trace and its spans as the document that `--json` prints."""
    return {
        "trace_id": trace.trace_id,
        "name": trace.top.name,
        "status": trace.status,
        "start_ns": trace.start_ns,
        "duration_ms": trace.duration_ms,
        **{label: trace.top.facts.get(label) for label in TRACE_LABELS},
        "metadata": trace.metadata,
        "input": trace.input,
        "output": trace.output,
        "error": trace.top.error,
        "documents": _plain(trace.documents),
        "llm_calls": len(trace.model_calls),
        "tool_calls": len(trace.tool_calls),
        **{column: trace.tokens(column) for column in COUNT_COLUMNS},
        "cost_usd": trace.priced_usd,
        "unpriced_calls": trace.unpriced_calls,
        "inexact_calls": trace.inexact_calls,
        "scores": trace.scores,
        "spans": [_span_document(span) for span in trace.spans],
    }


def render_trace(trace: Trace, zone: ZoneInfo, full: bool = False) -> Group:
    """Return a trace's summary, span tree, input, output and scores, for a terminal.

    With `full`, show every span and its content, and do not truncate text.
    """
    labels = {label: trace.top.facts.get(label) for label in TRACE_LABELS}
    labels |= {f"meta.{name}": value for name, value in trace.metadata.items()}
    numbers = ["step", "time", "in", "cached", "out", "cost"]
    parts: list[RenderableType] = [
        literal_text(f"Trace {trace.trace_id}: {trace.status}", "bold"),
        literal_text(
            f"Began {format_timestamp(trace.start_ns, zone)} {zone.key} and took {duration(trace.duration_ms)}."
        ),
        literal_text(
            f"{plural(len(trace.model_calls), 'model call')}, {plural(len(trace.tool_calls), 'tool call')}. "
            f"Tokens: {count(trace.tokens('input_tokens'))} in, {count(trace.tokens('output_tokens'))} out. "
            f"Cost: {format_trace_cost(trace)}"
        ),
        literal_text("  ".join(f"{k}={shorten(to_text(v), 60)}" for k, v in labels.items() if v is not None), "dim"),
        "",
        table(["step", "span", *numbers[1:]], _rows(trace, full), numbers),
    ]
    for reasons, number in Counter(span.inexact for span in trace.spans if span.inexact).items():
        parts.append(literal_text(f"The cost of {plural(number, 'call')} is inexact: {reasons}."))
    for mark, meaning in _PRIVACY_NOTES.items():
        if marked := sum(mark in span.span.attributes for span in trace.shown_spans):
            parts.append(f"{meaning} {plural(marked, 'span')}.")
    if len(trace.shown_spans) > MAX_SHOWN_SPANS and not full:
        parts.append(
            f"These are the first {MAX_SHOWN_SPANS:,} of {len(trace.shown_spans):,} spans. "
            "Use --full to show all of them."
        )
    ending = list(_contents(trace.input, trace.output, full))
    for score in {score.name: score for score in trace.all_scores}.values():
        comment = f": {_truncate(score.comment, full)}" if score.comment else ""
        ending.append(Text.assemble(("Score: ", "bold"), literal_text(f"{score.name} = {score.value:g}{comment}")))
    return Group(*parts, *([""] if ending else []), *ending)


def _span_document(span: TraceSpan) -> dict[str, Any]:
    return {
        **{column: span.facts.get(column) for column in ("span_id", "parent_id", "kind", "call", "model", "purpose")},
        **{name: getattr(span, name) for name in ("name", "depth", "step", "duration_ms", "error", "input", "output")},
        **{column: span.facts.get(column) for column in ("start_ns", *COUNT_COLUMNS)},
        **({"query": span.query, "documents": _plain(span.documents)} if span.is_retrieval else {}),
        "usage_estimated": span.usage.estimated,
        "cost_usd": span.cost_usd,
        "cost_source": span.cost_source,
        "inexact": span.inexact,
        "attributes": span.span.attributes,
        "events": span.span.events,
        "links": span.span.links,
    }


def _plain(documents: list[RetrievedDocument] | None) -> list[dict[str, Any]] | None:
    return None if documents is None else list(map(dataclasses.asdict, documents))


def _rows(trace: Trace, full: bool) -> Iterator[list[str | Text]]:
    spans = trace.shown_spans
    parents = [next((id(each) for each in trace.ancestors(span) if not each.is_hidden), None) for span in spans]
    last_child = {parent: index for index, parent in enumerate(parents)}
    final_searches = {id(span) for span in trace.retrievals}
    stems: dict[int, str] = {}  # for each span, the tree lines in front of its children
    for index, span in enumerate(spans if full else spans[:MAX_SHOWN_SPANS]):
        branch = stem = ""
        if (parent := parents[index]) is not None:
            is_last, above = last_child[parent] == index, stems[parent][: 3 * MAX_INDENT]
            branch, stem = above + ("└─ " if is_last else "├─ "), above + ("   " if is_last else "│  ")
        stems[id(span)] = stem
        label = literal_text(branch + _label(span, trace))
        if span.error:
            error = span.error if full else without_traceback(span.error)
            label += literal_text(f"\n{stem}error: {_truncate(error, full)}", "red")
        if span.documents and (full or id(span) in final_searches):
            label = Text("\n").join([label, *_document_lines(span.documents, stem, full)])
        elif full and span is not trace.top:
            label = Text("\n").join([label, *_contents(*_input_and_output(span), full)])
        usage = span.usage
        tokens = (usage.input_tokens, usage.cache_read_tokens, usage.output_tokens)
        counts = [count(number) if span.call == "model" else "" for number in tokens]
        yield [str(span.step or ""), label, duration(span.duration_ms), *counts, _cost(span)]


def _document_lines(documents: list[RetrievedDocument], stem: str, full: bool) -> Iterator[Text]:
    for rank, document in enumerate(documents if full else documents[:MAX_SHOWN_DOCUMENTS], 1):
        score = "" if document.score is None else f" ({document.score:.3g})"
        if full:
            fields = ({"id": document.id} if document.id else {}) | document.metadata
            text = " ".join(filter(None, (to_text(fields) if fields else None, document.text)))
        else:
            text = shorten(document.name or document.text or "", 40)
        yield literal_text(f"{stem}{rank}. {text}{score}", "dim")
    if not full and len(documents) > MAX_SHOWN_DOCUMENTS:
        yield literal_text(f"{stem}and {len(documents) - MAX_SHOWN_DOCUMENTS:,} more", "dim")


def _label(span: TraceSpan, trace: Trace) -> str:
    label, model = shorten(span.name, 80), span.facts.get("model")
    if span.call == "tool" and span.arguments is not None:
        label += f" {shorten(to_text(span.arguments), 40)}"
    if query := span.query:
        label += f" {shorten(query, 40)!r}"
    if span.documents is not None and not span.error:
        label += f": {plural(len(span.documents), 'document')}"
    if span.call == "model" and model and (span.facts.get("request_model") or model) not in label:
        label += f" {model}"
    if span.cost_source == "cached" or span.span.attributes.get(names.EARLY) == names.UNUSED:
        label += " (cached)" if span.cost_source == "cached" else " (prefetched, but not used)"
    if span.is_replaced:
        label += " (result replaced)"
    if branch := branch_of(span, trace):
        label += f" (branch {branch})"
    if is_side_call(span):
        label += " (side call)"
    if span.facts["purpose"] != trace.top.facts["purpose"]:
        label += f" ({span.facts['purpose']}, not in the total)"
    return label + (" (truncated by its sender)" if span.facts.get("truncated") else "")


def _cost(span: TraceSpan) -> str:
    if span.cost_source is None:
        return ""
    unpriced, simulated = span.cost_source == "unpriced", span.cost_source == SIMULATED
    return format_cost(span.cost_usd, unpriced, span.usage.estimated, simulated, bool(span.inexact))


def _input_and_output(span: TraceSpan) -> tuple[Any, Any]:
    """Return a span's input and output: messages for a model call, and arguments and result for a tool call."""
    if span.call == "model":
        return span.input_messages or span.input, span.output_message or span.output
    return (span.arguments, span.result) if span.call else (span.input, span.output)


def _contents(input: Any, output: Any, full: bool) -> Iterator[Text]:
    for title, value in (("Input: ", input), ("Output: ", output)):
        if value is not None:
            yield Text.assemble((title, "bold"), literal_text(_truncate(to_text(value), full)))


def _truncate(text: str, full: bool) -> str:
    return text if full else shorten(text, MAX_TEXT_LENGTH)
