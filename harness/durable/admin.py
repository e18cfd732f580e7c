"""The service through which people manage durable tasks.

It lists tasks, records answers to their requests for approval, pauses or stops them, and sends them instructions.
"""

import dataclasses
import sqlite3
import time
from typing import Literal

from ...core.access import actor, current_caller
from ...core.audit import AuditEvent, append_events, digest
from ...core.errors import CheckreinError, ConflictError
from ...core.jsontext import parse_or_keep, to_json
from ...core.service import Service, operation
from ...tracing.privacy.filters import PrivacyFilter, workspace_filter
from ..models.base import ToolSpec
from ..tools.base import BadArgumentsError, SchemaTool, ToolOptions
from . import tables
from .records import (
    PAUSED,
    TIME_LIMIT,
    HumanDecision,
    Question,
    TaskRecord,
    check_move,
    check_not_ended,
    mark_if_interrupted,
)
from .tables import find_visible, is_own


class TaskAdmin(Service):
    """The service behind `control`, the task commands, and the dashboard's task page."""

    @operation("read")
    def tasks(self, ended: int = 20) -> list[TaskRecord]:
        """Return all unfinished tasks, followed by up to `ended` finished ones. Each group is sorted newest first."""
        with self.catalog.read() as db:
            rows = db.execute("SELECT * FROM tasks WHERE call IS NOT NULL ORDER BY started_ns DESC").fetchall()
            rows += db.execute("SELECT * FROM tasks WHERE call IS NULL ORDER BY rowid DESC LIMIT ?", (ended,))
            return [self._visible_record(db, row) for row in rows]

    @operation("ingest", "read")
    def task(self, prefix: str) -> TaskRecord:
        """Return the task whose id starts with `prefix`."""
        with self.catalog.read() as db:
            return self._visible_record(db, find_visible(db, prefix))

    @operation()
    def decide(self, prefix: str, decision: HumanDecision, call: str | None = None, again: bool = False) -> Question:
        """Record a person's answer to a question that a task is waiting on, and return the question.

        If several questions are open, `call` selects one by its id or its step path.
        """
        with self.catalog.write() as db:
            record = _find_unfinished(db, prefix)
            question = open_question(record, call)
            check_answer(question, decision, again)
            decision = dataclasses.replace(decision, by=actor(decision.by), time_ns=time.time_ns())
            tables.put_question(db, record.trace_id, dataclasses.replace(question, decision=decision))
            given = {"arguments": decision.arguments or question.arguments, "result": decision.result}
            detail = {name: digest(text) for name, text in (given | {"reason": decision.reason}).items() if text}
            kind = f"{question.kind}.{decision.word}"
            detail |= {"tool": question.tool, "path": question.path}
            append_events(db, [AuditEvent(kind, record.trace_id, decision.by, detail)])
        return question

    @operation()
    def signal(self, prefix: str, signal: Literal["pause", "stop"], by: str | None = None) -> TaskRecord:
        """Ask a task to pause or stop. A running task does so after its current step."""
        with self.catalog.write() as db:
            record = _find_unfinished(db, prefix)
            if signal == "pause":
                check_move(record.trace_id, record.status, "suspended")
                hold = "UPDATE tasks SET status = 'suspended', reason = ? WHERE trace_id = ? AND status = 'queued'"
                db.execute(hold, (PAUSED, record.trace_id))
            change = "UPDATE tasks SET signal = ? WHERE trace_id = ? AND signal IS NOT 'stop'"
            db.execute(change, (signal, record.trace_id))
            append_events(db, [AuditEvent(f"task.{signal}", record.trace_id, actor(by))])
        return record

    @operation()
    def instruct(self, prefix: str, text: str, by: str | None = None) -> TaskRecord:
        """Add a message to the task's conversation before its next model call."""
        with self.catalog.write() as db:
            record = _find_unfinished(db, prefix)
            instructions = [*tables.signals_of(tables.find_task(db, prefix)).instructions, text]
            db.execute("UPDATE tasks SET instructions = ? WHERE trace_id = ?", (to_json(instructions), record.trace_id))
            append_events(db, [AuditEvent("task.instruct", record.trace_id, actor(by), {"text": digest(text)})])
        return record

    def _visible_record(self, db: sqlite3.Connection, row: sqlite3.Row) -> TaskRecord:
        """Return the record of the task in `row`, as the caller is allowed to see it.

        A caller whose API key may run the task gets the exact text. For any other caller, the text is redacted with the
        workspace's privacy rules, because the journal stores it unredacted.
        """
        record = mark_if_interrupted(tables.to_record(db, row))
        is_exact = current_caller().has("ingest") and is_own(db, row)
        return record if is_exact else _redacted(record, workspace_filter(self.workspace))


def _redacted(record: TaskRecord, privacy: PrivacyFilter) -> TaskRecord:
    def redact(question: Question) -> Question:
        if decision := question.decision:
            texts = {name: privacy.content(getattr(decision, name)) for name in ("reason", "arguments", "result")}
            decision = dataclasses.replace(decision, **texts)
        arguments = to_json(privacy.content(parse_or_keep(question.arguments)))
        return dataclasses.replace(question, arguments=arguments, decision=decision)

    return dataclasses.replace(
        record,
        user=privacy.identity(record.user),
        reason=privacy.content(record.reason),
        waiting=list(map(redact, record.waiting)),
        decided=list(map(redact, record.decided)),
    )


def _find_unfinished(db: sqlite3.Connection, prefix: str) -> TaskRecord:
    record = tables.to_record(db, tables.find_task(db, prefix))
    check_not_ended(record.trace_id, record.status)
    return record


def open_question(record: TaskRecord, call: str | None) -> Question:
    """Return the task's unanswered question whose id or step path is `call`.

    If `call` is None, the task must have exactly one unanswered question. Raises `CheckreinError` unless exactly one
    question matches.
    """
    waiting, decided = (
        [each for each in questions if call in (None, each.id, each.path)]
        for questions in (record.waiting, record.decided)
    )
    if len(waiting) == 1:
        return waiting[0]
    short = record.trace_id[:12]
    if decided and not waiting:
        raise ConflictError(f"{_describe_latest_decision(decided)} Nothing was changed in the task {short}.")
    if call and "@" in call:
        raise ConflictError(f"That question of the task {short} is no longer open, so nothing was changed.")
    if not record.waiting:
        raise ConflictError(f"The task {short} is not waiting for a decision.")
    choices = "; ".join(f"--call {each.path} for {each.tool} {each.arguments}" for each in record.waiting)
    raise CheckreinError(f"Choose which call of the task {short} to answer: {choices}.")


def check_answer(question: Question, decision: HumanDecision, again: bool) -> None:
    """Raise `CheckreinError` unless the decision is a valid answer to this kind of question."""
    if question.kind == "approval" and (again or decision.result is not None):
        raise CheckreinError(f"{question.tool} has not run yet, so --result and --again do not apply. Leave them out.")
    if (
        question.kind == "outcome"
        and decision.approved
        and (decision.arguments or again == (decision.result is not None))
    ):
        raise CheckreinError(
            f"{question.tool} {question.arguments} may or may not have taken effect. Find out, and then give "
            "only --result TEXT if it did, or only --again if it did not."
        )
    if decision.arguments is not None:
        _check_edit(question, decision.arguments)


def _check_edit(question: Question, arguments: str) -> None:
    """Validate the tool arguments that a person edited while approving a call.

    They are checked against the JSON schema stored in `question`, since this process does not have the tool's code.
    """
    if not isinstance(parse_or_keep(arguments), dict):
        raise CheckreinError(f"The arguments must be a JSON object, as the model's are: {question.arguments}")
    spec = ToolSpec(question.tool, "", question.parameters)
    try:
        SchemaTool(dict, ToolOptions(), spec).bind(arguments)
    except BadArgumentsError as error:
        raise CheckreinError(
            f"{question.tool} cannot take these arguments, so the call is still waiting: {error}."
        ) from error


def _describe_latest_decision(questions: list[Question]) -> str:
    answers = [(each.decision, each) for each in questions if each.decision]
    decision, question = max(answers, key=lambda answer: answer[0].time_ns)
    call = f"{question.tool} {decision.arguments or question.arguments}"
    if decision.by == TIME_LIMIT:
        return f"{call} was rejected, because its time ran out."
    return f"{decision.by} has already {'approved' if decision.approved else 'rejected'} {call}."
