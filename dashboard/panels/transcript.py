"""The parts that pages about a trace share: its tabs, its conversation, and each step's tokens and cost."""

from ...core.display import count, dollars, duration, plural
from ...core.errors import CheckreinError
from ...core.messages import message_text, tool_calls
from ...tracing import names
from ...tracing.store import load_trace
from ...tracing.traces.conversation import ConversationTurn, has_side_purpose, input_turns
from ...tracing.traces.trace import Trace, TraceSpan
from .. import view
from ..elements import cost_badge, error_block, link, subpages, text_block
from ..markup import Content, Html, tag

_STYLES = {"user": "user", "assistant": "assistant", "tool": "tool"}


def trace_in_view() -> Trace:
    """Load the trace that the URL names."""
    if not view.get("id"):
        raise CheckreinError("The address names no trace. Choose one under Traces.")
    return load_trace(view.get("id"))


def trace_tabs(trace: Trace) -> Html:
    titles = {"trace": "The whole trace", "replay": "Step through and fork", "diff": "Diff with another"}
    return subpages(titles, id=trace.trace_id)


def transcript(trace: Trace, turns: list[ConversationTurn], selected: ConversationTurn | None = None) -> Html:
    """Return the turns as a readable conversation, with `selected` highlighted."""
    asked: dict[str | None, str] = {}  # tool names by call id. Some senders reuse ids, so the latest wins.
    drawn = []
    for turn in turns:
        asked |= {call.id: call.name for call in tool_calls(turn.message)}
        drawn.append(_turn(trace, turn, turn is selected, asked))
    return tag("div.pane.talk", drawn or tag("span.muted", "No messages were recorded in this trace."))


def sent_messages(trace: Trace, span: TraceSpan) -> Html | None:
    """Render the exact messages that were sent in the model call `span`. Return None if none were recorded.

    They can differ from the conversation's transcript, because a long context is trimmed before it is sent.
    """
    sent = input_turns(span)
    title = tag("summary", f"The {plural(len(sent), 'message')} sent to the model")
    return tag("details", title, transcript(trace, sent)) if sent else None


def tokens(span: TraceSpan) -> str:
    usage = span.usage
    if (usage.input_tokens is None and usage.output_tokens is None) or is_replayed(span):
        return "-"
    return f"{'~' if usage.estimated else ''}{count(usage.input_tokens)} → {count(usage.output_tokens)}"


def step_cost(span: TraceSpan) -> Content:
    if is_replayed(span):
        return cost_badge("replaced" if span.is_replaced else "replayed")
    if span.cost_source == "unpriced":
        return cost_badge("unpriced")
    return None if span.cost_usd is None else "~" * bool(span.inexact) + dollars(span.cost_usd)


def is_replayed(span: TraceSpan) -> bool:
    return names.REPLAYED in span.span.attributes


def step_badges(span: TraceSpan) -> list[Html]:
    applies = {word: span.cost_source == word for word in ("inexact", "simulated", "cached")}
    applies = {"estimated": span.usage.estimated} | applies
    return [cost_badge(word) for word in applies if applies[word]]


def _turn(trace: Trace, turn: ConversationTurn, selected: bool, asked: dict[str | None, str]) -> Html:
    """Render one turn of a conversation.

    `asked` maps the ids of the tool calls that the model has requested so far to the tools' names. A model's turn shows
    the arguments of its tool calls, so a tool's turn shows the arguments only if no model asked for that tool.
    """
    role, span, text = turn.message["role"], turn.span, message_text(turn.message)
    style, error = "system" if turn.inserted else _STYLES.get(role, "system"), span and span.error
    given = span.arguments if span and role == "tool" and span.name not in asked.values() else None
    speaker = (not span and asked.get(turn.message.get("tool_call_id"))) or _speaker(trace, turn)
    calls = [
        tag("div.call", tag("span.muted", "calls "), tag("b.data", call.name), text_block(call.arguments))
        for call in tool_calls(turn.message)
    ]
    return tag(
        f"div.turn.{style}.{'failed' if error else ''}.{'selected' if selected else ''}",
        tag(
            "div.byline",
            tag("b", speaker),
            tag("span.muted", _turn_note(turn)),
            _figures(trace, span) if span else None,
        ),
        tag("div.muted", text_block(given, folded=True)) if given is not None else None,
        tag(f"div.{'error' if error else ''}", text_block(text, folded=style in ("system", "tool"))) if text else None,
        calls,
        error_block(error) if error and error not in text else None,
    )


def _speaker(trace: Trace, turn: ConversationTurn) -> str:
    role, span = str(turn.message["role"]), turn.span
    owner = (
        str(span.facts["purpose"]).replace("_", " ").capitalize() if span and has_side_purpose(span, trace) else None
    )
    if span and role == "tool":
        return f"{owner}'s {span.name}" if owner else span.name
    agent = span.facts.get("agent") if span else None
    member = agent if trace.top.facts.get("agent") not in (None, agent) else None
    return "Harness" if turn.inserted else owner or member or role.capitalize()


def _turn_note(turn: ConversationTurn) -> str | None:
    if turn.inserted:
        return f"in the role of {turn.message['role']}"
    return turn.branch and f"on branch {turn.branch}"


def _figures(trace: Trace, span: TraceSpan) -> Html:
    parts = [f"step {span.step}"] if span.step else []
    parts += [duration(span.duration_ms)] if span.duration_ms else []
    parts += [f"{tokens(span)} tokens"] if span.call == "model" and tokens(span) != "-" else []
    cost = step_cost(span)
    figures = [" · ".join(parts), [" · " if parts else None, cost] if cost else None, step_badges(span)]
    return link(figures, view.to("trace", id=trace.trace_id, span=span.span.span_id), "end.muted")
