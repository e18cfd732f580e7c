"""The queries behind `checkrein problems`: what happened in each of many tasks, without loading their traces."""

import re
from dataclasses import dataclass, field
from typing import Any

import orjson

from ...core.jsontext import parse_or_keep, to_text
from ...core.messages import message_text, tool_calls
from .. import names
from ..dialects.content import SpanContent
from ..rows import Row
from ..span import STATUS_ERROR, Span
from ..storage.snapshot import Snapshot
from .failure_origins import FAILURES
from .filters import top_span_conditions
from .previews import PREVIEW_LENGTH, TOP_TEXTS, shorten_texts
from .records import Filter

COST_CAVEATS = ("inexact", "estimated", "simulated")

_MAX_READ = 8_000  # characters of one value
_IN_PAGE = "trace_id IN (FROM page)"
_LABELS = ("agent", "version", "release", "user", "conversation", "case")

# Each dialect has its own name for the reason why a reply ended, and may nest it in JSON that is encoded twice.
_FINISH_REASON = r'(?:finish_?[rR]easons?|stop_?[rR]eason|incomplete_details[\\":{ ]+reason)[\\"]+: ?[\[\\"]+(\w+)'
_FINISH_COLUMNS = ("attributes", "output", "events", "content")


@dataclass(slots=True)
class ToolUse:
    """One tool call. Long arguments and results are truncated."""

    name: str
    has_failed: bool
    _row: tuple[Any, ...]

    @property
    def arguments(self) -> str | None:
        """The arguments as text, or None if they were not recorded."""
        found = self._content().arguments()
        return None if found is None else f"{to_text(found)} {self._row[-1] or ''}"

    @property
    def recorded_result(self) -> str:
        """The result with any wrapper that its framework added. This is faster to get than `result`."""
        return str(self._row[4] or self._row[5] or "")

    @property
    def result(self) -> Any:
        """The result as text or parsed JSON, or None if it was not recorded."""
        return parse_or_keep(self._content().result())

    def _content(self) -> SpanContent:
        sender, input_key, input, output_key, output, events, _ = self._row
        attributes = {key: value for key, value in ((input_key, input), (output_key, output)) if key}
        span = Span("", "", None, "", 0, 0, attributes, events=orjson.loads(events or "[]"), scope={"name": sender})
        return SpanContent(span, is_model=False)


@dataclass(frozen=True, slots=True)
class TaskFailure:
    """An error, with the name of the step where it began.

    `call` is "model" if that step is a model call, "tool" if it is a tool call, and otherwise None.
    """

    kind: str
    step: str
    call: str | None
    message: str | None


@dataclass(slots=True)
class TaskDetails:
    """What happened in one task.

    Attributes:
        labels: The task's agent, version, release, user, conversation and case, where it has them.
        input: The first few hundred characters of what the user asked, or None if that was not recorded.
        answer: The first few hundred characters of the answer. It is "" for an empty answer, and None if no answer was
            recorded.
        finish_reason: Why the last successful model call ended, as the provider wrote it, such as "length".
        cost_usd: The cost of the calls that have a price, or None if none has one.
        cost_caveats: The words in `COST_CAVEATS`, such as "estimated", that describe the cost of at least one of the
            task's calls.
    """

    trace_id: str
    start_ns: int
    status: str
    labels: dict[str, str]
    metadata: dict[str, Any]
    input: str | None
    answer: str | None
    finish_reason: str | None = None
    cost_usd: float | None = None
    unpriced_calls: int = 0
    cost_caveats: set[str] = field(default_factory=set)
    models: list[str] = field(default_factory=list)
    tools: list[ToolUse] = field(default_factory=list)
    failures: list[TaskFailure] = field(default_factory=list)


def ended_tasks(snapshot: Snapshot, wanted: Filter) -> list[tuple[int, str]]:
    """Return the start time and the trace id of each matching task that has ended, oldest first."""
    picked = top_span_conditions(snapshot, wanted).and_also("status IN ('completed', 'failed', 'stopped')")
    query = f"SELECT trace_start_ns, trace_id FROM facts WHERE {picked.sql} ORDER BY 1, 2"
    return list(snapshot.db.execute(query, picked.parameters).fetchall())


def task_details(snapshot: Snapshot, trace_ids: list[str], since_ns: int) -> list[TaskDetails]:
    """Return the details of these tasks, oldest first. None of them may have begun before `since_ns`."""
    snapshot.narrow(trace_ids, since_ns)
    labels = ", ".join(f'"{name}"' for name in _LABELS)
    tops = snapshot.rows(f"""
        SELECT trace_id, sender, trace_start_ns, status, metadata, {labels}, {TOP_TEXTS}
        FROM whole WHERE is_top AND {_IN_PAGE} ORDER BY trace_start_ns, trace_id
    """)
    if not tops:
        return []
    shorten_texts(snapshot, tops)
    tasks = {top["trace_id"]: _task(top) for top in tops}
    snapshot.db.execute(f"""
        CREATE TEMP TABLE own_calls AS
        SELECT trace_id, span_id, call, kind, tool, model, start_ns, end_ns, status_code, cost_usd, cost_source,
            usage_estimated
        FROM priced SEMI JOIN (SELECT trace_id, purpose FROM facts WHERE is_top AND {_IN_PAGE})
            USING (trace_id, purpose)
        WHERE call IS NOT NULL
    """)
    _add_costs(snapshot, tasks)
    _add_tools(snapshot, tasks)
    _add_last_replies(snapshot, tasks)
    failures = f"SELECT trace_id, kind, step, call, left(text, {PREVIEW_LENGTH}) FROM ({FAILURES}) WHERE {_IN_PAGE}"
    for trace_id, *failure in snapshot.db.execute(f"{failures} ORDER BY start_ns").fetchall():
        tasks[trace_id].failures.append(TaskFailure(*failure))
    return list(tasks.values())


def _task(top: Row) -> TaskDetails:
    labels = {name: top[name] for name in _LABELS if top[name] is not None}
    metadata = orjson.loads(top["metadata"] or "{}")
    answer = "" if top["output"] == '""' else top["output"]
    return TaskDetails(top["trace_id"], top["trace_start_ns"], top["status"], labels, metadata, top["input"], answer)


def _add_costs(snapshot: Snapshot, tasks: dict[str, TaskDetails]) -> None:
    query = """
        SELECT trace_id, model, cost_source, usage_estimated, fsum(cost_usd), count(*)
        FROM own_calls GROUP BY trace_id, model, cost_source, usage_estimated
    """
    for trace_id, model, source, is_estimated, cost_usd, calls in snapshot.db.execute(query).fetchall():
        task = tasks[trace_id]
        if source == "unpriced":
            task.unpriced_calls += calls
        elif source in COST_CAVEATS:
            task.cost_caveats.add(source)
        if is_estimated and cost_usd is not None:
            task.cost_caveats.add("estimated")
        if cost_usd is not None:
            task.cost_usd = (task.cost_usd or 0) + cost_usd
        if model and model not in task.models:
            task.models.append(model)


def _add_tools(snapshot: Snapshot, tasks: dict[str, TaskDetails]) -> None:
    query = f"""
        SELECT trace_id, coalesce(c.tool, 'a tool'), c.status_code, sender,
            input_key, left(input, {_MAX_READ}), output_key, left(output, {_MAX_READ}),
            if(output IS NULL AND strlen(events) <= {_MAX_READ}, events, NULL),
            if(strlen(input) > {_MAX_READ}, md5_number_lower(input), NULL)
        FROM whole JOIN (FROM own_calls WHERE call = 'tool') c USING (trace_id, span_id) ORDER BY c.start_ns, span_id
    """
    for row in snapshot.db.execute(query).fetchall():
        tasks[row[0]].tools.append(ToolUse(row[1], row[2] == STATUS_ERROR, row[3:]))


def _add_last_replies(snapshot: Snapshot, tasks: dict[str, TaskDetails]) -> None:
    """Set each task's `finish_reason` from its last successful model call.

    That call's reply also becomes the task's `answer` if the task recorded no answer, or if it recorded a framework's
    whole state instead of one.
    """
    reasons = ", ".join(f"nullif(regexp_extract({column}, ?, 1), '')" for column in _FINISH_COLUMNS)
    query = f"""
        SELECT trace_id, coalesce({reasons}), output_key, if(strlen(output) <= {_MAX_READ}, output, NULL)
        FROM whole SEMI JOIN (
            SELECT trace_id, arg_max(span_id, end_ns) AS span_id FROM own_calls
            WHERE kind = 'llm' AND status_code <> {STATUS_ERROR} GROUP BY trace_id
        ) USING (trace_id, span_id)
    """
    for trace_id, reason, key, output in snapshot.db.execute(query, [_FINISH_REASON] * len(_FINISH_COLUMNS)).fetchall():
        task = tasks[trace_id]
        task.finish_reason = reason
        if output is not None and (task.answer is None or _is_framework_state(task.answer)):
            reply = SpanContent(Span("", "", None, "", 0, 0, {key: output}), is_model=True).output_messages()
            if reply and not tool_calls(reply[0]):
                task.answer = message_text(reply[0])[:PREVIEW_LENGTH]
            elif not reply and key != names.OUTPUT_MESSAGES and not output.strip():
                task.answer = ""


def _is_framework_state(answer: str) -> bool:
    return re.match(r'\{\s*"messages"', answer) is not None
