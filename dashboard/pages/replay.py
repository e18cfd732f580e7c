"""Replay: what went into each step of a task, and what came out?"""

from ...core.display import duration, shorten
from ...core.errors import CheckreinError
from ...tracing import names
from ...tracing.conversation import Turn, branch_of, is_aside, sent_to
from ...tracing.trace import Trace, TraceSpan
from .. import view
from ..markup import Content, Html, show, tag
from ..parts import heading, link, page_header, text_block
from .forking import fork_form
from .trace import trace_in_view, trace_tabs
from .transcript import transcript

QUESTION = "What went into this step, and what came out?"
NEIGHBOURS = 3  # steps offered on each side


def draw() -> None:
    trace = trace_in_view()
    steps = trace.steps
    if not steps:
        return show(page_header(QUESTION, "This trace has no model call and no tool call."), trace_tabs(trace))
    place = next((n for n, span in enumerate(steps) if str(span.step) == (view.get("step") or "1")), None)
    if place is None:
        raise CheckreinError(f"The trace has no step {view.get('step')!r}. Its steps are 1 to {len(steps):,}.")
    span = steps[place]
    took = f"{'failed after' if span.error else 'took'} {duration(span.duration_ms)}"
    did = f"{_standing(trace, span)}: {_title(span)} {took}."
    show(
        page_header(
            QUESTION, [f"Step {span.step} of {len(steps):,}", tag("span.light", did)], "bad" if span.error else ""
        ),
        trace_tabs(trace),
        _stepper(steps, place),
        tag("div.sides.short", _model_call(trace, span) if span.call == "model" else _other_call(span)),
    )
    return fork_form(trace, span)


def _standing(trace: Trace, span: TraceSpan) -> str:
    if names.CHORE in span.span.attributes:
        return ", the harness's own"
    branch = branch_of(span, trace)
    return ", aside from the conversation" if is_aside(span) else f", on branch {branch}" if branch else ""


def _title(span: TraceSpan) -> str:
    return shorten(span.facts.get("model") or span.name if span.call == "model" else span.name, 40)


def _stepper(steps: list[TraceSpan], place: int) -> Html:
    def to(other: int) -> str | None:
        return view.here(step=steps[other].step) if 0 <= other < len(steps) else None

    first = max(min(place - NEIGHBOURS, len(steps) - 2 * NEIGHBOURS - 1), 0)
    near = [
        link(
            [
                tag("span.muted", f"{span.step} "),
                tag("b.error", "✕ ") if span.error else None,
                "aside" if is_aside(span) else "model" if span.call == "model" else shorten(span.name, 16),
            ],
            to(other),
            "chip.current" if other == place else "chip",
        )
        for other, span in enumerate(steps[first : first + 2 * NEIGHBOURS + 1], first)
    ]
    return tag("div.chips.stepper", link("← Back", to(place - 1), "chip"), link("Next →", to(place + 1), "chip"), near)


def _model_call(trace: Trace, span: TraceSpan) -> Content:
    sent = sent_to(span)
    replies = [Turn(message, span) for message in span.output_messages or [{"role": "assistant", "content": ""}]]
    return [
        tag("div", heading("The model was sent"), transcript(trace, sent, sent[-1] if sent else None)),
        tag("div", heading("It replied"), transcript(trace, replies)),
    ]


def _other_call(span: TraceSpan) -> Content:
    given, got = (span.arguments, span.result) if span.call == "tool" else (span.input, span.output)

    def pane(value: object, error: str | None = None) -> Html:
        if error:
            return tag("div.pane.talk", tag("div.text.error", error))
        return tag("div.pane.talk", tag("span.muted", "Nothing was recorded.") if value is None else text_block(value))

    return [tag("div", heading("It was given"), pane(given)), tag("div", heading("It gave"), pane(got, span.error))]
