"""Previews: the short texts of a trace's input, answer and error that a list of traces shows."""

from collections import defaultdict

import orjson
import pyarrow as pa

from ...core.messages import Message, last_message_text, tool_calls
from .. import names
from ..dialects import crewai
from ..dialects.content import SpanContent
from ..rows import Row
from ..span import LOG, Attributes, Span
from ..storage.snapshot import Snapshot
from ..tracebacks import without_traceback
from ..traces.titles import fields_text, user_words

PREVIEW_LENGTH = 300
_MAX_READ = 200_000  # characters; a longer value is truncated
TOP_TEXTS = f"""input_key, left(input, {_MAX_READ}) AS input, output_key, left(output, {_MAX_READ}) AS output,
    left(status_message, {_MAX_READ}) AS error"""


def shorten_texts(snapshot: Snapshot, tops: list[Row]) -> None:
    """Replace the `input`, `output` and `error` in each row of `tops` with the preview that a list of traces shows.

    `tops` has the rows of the traces' top spans, with `sender` and the columns of `TOP_TEXTS`. Call `snapshot.narrow`
    with those traces first.

    The input's preview is what the user wrote. Some top spans, such as that of an HTTP request, do not record that
    text. It is then taken from the outermost agent's span, or else from the first model call. The extra queries for
    those spans run only if some trace still lacks a text.
    """
    recorded = {top["trace_id"]: top["input"] for top in tops}
    for top in tops:
        top["input"] = user_words(top["input"]) or (_is_ours(top) and (fields_text(top["input"]) or top["input"]))
        if top["output"] is not None and not _is_ours(top):
            top["output"] = _answer(_messages(top, "output")) or top["output"]
    for add_texts in (_add_from_inner_spans, _add_from_events, _add_from_crews):
        if lacking := {top["trace_id"]: top for top in tops if not top["input"] or _lacks_output(top)}:
            snapshot.db.register("lacking", pa.table({"trace_id": pa.array(lacking, pa.string())}))
            add_texts(snapshot, lacking)
    for top in tops:
        given = recorded[top["trace_id"]]
        top["input"] = top["input"] or fields_text(given) or given
        top["output"] = top["output"] if _is_ours(top) else crewai.answer_in_result(top["output"])
        top["error"] = top["error"] and without_traceback(top["error"])
        for column in ("input", "output", "error"):
            top[column] = top[column] and top[column][:PREVIEW_LENGTH]


def _is_ours(top: Row) -> bool:
    return bool(top["sender"] == names.SCOPE)


def _lacks_output(top: Row) -> bool:
    return top["output"] is None and not _is_ours(top)


def _add_from_inner_spans(snapshot: Snapshot, tops: dict[str, Row]) -> None:
    """Fill in the missing inputs and outputs in `tops` from other spans of the same traces.

    The spans read are each trace's first and last model call, and its first span of the kind "agent" or "chain".
    """
    content = f"if(length(content) <= {_MAX_READ}, content, NULL)"  # messages that are spread over many attributes
    calls, agents = "FILTER (kind = 'llm')", "FILTER (kind <> 'llm')"
    rows = snapshot.rows(f"""
        SELECT trace_id,
            min(start_ns) {calls} AS call_start_ns,
            arg_min(input_key, start_ns) {calls} AS input_key,
            arg_min(left(input, {_MAX_READ}), start_ns) {calls} AS input,
            arg_min({content}, start_ns) {calls} AS input_content,
            min(if(input IS NULL, NULL, start_ns)) {agents} AS agent_start_ns,
            arg_min(left(input, {_MAX_READ}), start_ns) {agents} AS agent_input,
            arg_max(output_key, end_ns) {calls} AS output_key,
            arg_max(left(output, {_MAX_READ}), end_ns) {calls} AS output,
            arg_max({content}, end_ns) {calls} AS output_content,
            arg_min(left(output, {2 * PREVIEW_LENGTH}), start_ns) {agents} AS agent_output
        FROM stored
        WHERE kind IN ('llm', 'agent', 'chain') AND (input IS NOT NULL OR output IS NOT NULL OR content IS NOT NULL)
            AND trace_id IN (FROM lacking)
        GROUP BY trace_id
    """)
    for row in rows:
        top, given = tops[row["trace_id"]], row["agent_input"]
        is_outermost = given is not None and row["agent_start_ns"] <= (row["call_start_ns"] or row["agent_start_ns"])
        top["input"] = (
            top["input"]
            or (is_outermost and user_words(given))
            or _asked(_messages(row, "input"))
            or user_words(row["input"])  # truncated JSON
            or user_words(given)
            or fields_text(given)
        )
        if _lacks_output(top):
            top["output"] = last_message_text(_messages(row, "output"), "assistant") or row["agent_output"]


def _add_from_events(snapshot: Snapshot, tops: dict[str, Row]) -> None:
    """Fill in missing texts from the events and log records of each trace's first and last model call."""
    call_id = f"if(kind = '{LOG}', parent_id, span_id)"
    rows = snapshot.rows(f"""
        SELECT trace_id, {call_id} = first_id AS is_first, {call_id} = last_id AS is_last, start_ns, events,
            if(kind = '{LOG}', attributes, NULL) AS log_attributes
        FROM stored JOIN (
            SELECT trace_id, arg_min(span_id, start_ns) AS first_id, arg_max(span_id, end_ns) AS last_id
            FROM stored WHERE kind = 'llm' AND trace_id IN (FROM lacking) GROUP BY trace_id
        ) ends USING (trace_id)
        WHERE {call_id} IN (first_id, last_id) AND strlen(events) <= {_MAX_READ}
    """)
    rows.sort(key=lambda row: (row["start_ns"], orjson.loads(row["log_attributes"] or "{}").get(names.LOG_PLACE, 0)))
    events: dict[tuple[str, str], list[Attributes]] = defaultdict(list)
    for row in rows:
        for end in filter(row.get, ("is_first", "is_last")):
            events[row["trace_id"], end] += orjson.loads(row["events"])
    for trace_id, top in tops.items():
        first, last = (_content({}, events[trace_id, end]) for end in ("is_first", "is_last"))
        top["input"] = top["input"] or _asked(first.input_messages())
        if _lacks_output(top):
            top["output"] = last_message_text(last.output_messages(), "assistant")


def _add_from_crews(snapshot: Snapshot, tops: dict[str, Row]) -> None:
    """Fill in the missing inputs in `tops` for CrewAI traces, with the description of the first crew's first task."""
    for row in snapshot.rows(f"""
        SELECT trace_id, arg_min(attributes, start_ns) AS crew FROM stored
        WHERE kind = 'chain' AND contains(attributes, '"{crewai.TASKS}":') AND trace_id IN (FROM lacking)
        GROUP BY trace_id
    """):
        top = tops[row["trace_id"]]
        top["input"] = top["input"] or crewai.first_task(orjson.loads(row["crew"]))


def _asked(messages: list[Message]) -> str | None:
    said = last_message_text(messages, "user")
    return user_words(said) or fields_text(said) or said


def _answer(messages: list[Message]) -> str | None:
    """Return the text of the model's last message. If there is no text, name the tools that the message calls."""
    called = ", ".join(call.name for message in messages[-1:] for call in tool_calls(message))
    return last_message_text(messages, "assistant") or (f"calls {called}" if called else None)


def _messages(row: Row, side: str) -> list[Message]:
    attributes = orjson.loads(row.get(f"{side}_content") or "{}") | {row.get(f"{side}_key") or "": row.get(side)}
    content = _content(attributes, [])
    return content.input_messages() if side == "input" else content.output_messages()


def _content(attributes: Attributes, events: list[Attributes]) -> SpanContent:
    return SpanContent(Span("", "", None, "", 0, 0, attributes, events=events), is_model=True)
