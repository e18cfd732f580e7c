"""The journal as people use it: to see tasks, answer their questions, and step in."""

import dataclasses
import sqlite3
import time
from typing import Literal

from ...core.backend import Service, operation
from ...core.caller import actor, current_caller
from ...core.jsontext import parse_or_keep, to_json
from ...tracing.privacy.guard import Guard, guard_of
from ..audit import Event, append_events, digest
from . import tables
from .decisions import check_answer, open_question
from .holders import mark_if_interrupted
from .ownership import find_visible, is_own
from .records import PAUSED, HumanDecision, Question, TaskRecord
from .states import check_move, check_not_ended


class TaskAdmin(Service):
    @operation("read")
    def tasks(self, ended: int = 20) -> list[TaskRecord]:
        """Every task that has not ended and the latest that have, the newest first."""
        with self.catalog.read() as db:
            rows = db.execute("SELECT * FROM tasks WHERE call IS NOT NULL ORDER BY started_ns DESC").fetchall()
            rows += db.execute("SELECT * FROM tasks WHERE call IS NULL ORDER BY rowid DESC LIMIT ?", (ended,))
            return [self._shown(db, row) for row in rows]

    @operation("ingest", "read")
    def task(self, prefix: str) -> TaskRecord:
        with self.catalog.read() as db:
            return self._shown(db, find_visible(db, prefix))

    @operation()
    def decide(self, prefix: str, decision: HumanDecision, call: str | None = None, again: bool = False) -> Question:
        """Answer the question that a task waits on. `call` names one by its id or its path."""
        with self.catalog.write() as db:
            record = _unended(db, prefix)
            question = open_question(record, call)
            check_answer(question, decision, again)
            decision = dataclasses.replace(decision, by=actor(decision.by), time_ns=time.time_ns())
            tables.put_question(db, record.trace_id, dataclasses.replace(question, decision=decision))
            given = {"arguments": decision.arguments or question.arguments, "result": decision.result}
            detail = {name: digest(text) for name, text in (given | {"reason": decision.reason}).items() if text}
            kind = f"{question.kind}.{decision.word}"
            detail |= {"tool": question.tool, "path": question.path}
            append_events(db, [Event(kind, record.trace_id, decision.by, detail)])
        return question

    @operation()
    def signal(self, prefix: str, signal: Literal["pause", "stop"], by: str | None = None) -> TaskRecord:
        """A running task obeys once its current step ends."""
        with self.catalog.write() as db:
            record = _unended(db, prefix)
            if signal == "pause":
                check_move(record.trace_id, record.status, "suspended")
                hold = "UPDATE tasks SET status = 'suspended', reason = ? WHERE trace_id = ? AND status = 'queued'"
                db.execute(hold, (PAUSED, record.trace_id))
            change = "UPDATE tasks SET signal = ? WHERE trace_id = ? AND signal IS NOT 'stop'"
            db.execute(change, (signal, record.trace_id))
            append_events(db, [Event(f"task.{signal}", record.trace_id, actor(by))])
        return record

    @operation()
    def instruct(self, prefix: str, text: str, by: str | None = None) -> TaskRecord:
        """The words join the conversation before the task's next model call."""
        with self.catalog.write() as db:
            record = _unended(db, prefix)
            instructions = [*tables.signals_of(tables.find_task(db, prefix)).instructions, text]
            db.execute("UPDATE tasks SET instructions = ? WHERE trace_id = ?", (to_json(instructions), record.trace_id))
            append_events(db, [Event("task.instruct", record.trace_id, actor(by), {"text": digest(text)})])
        return record

    def _shown(self, db: sqlite3.Connection, row: sqlite3.Row) -> TaskRecord:
        """The journal's text is exact. A key that may only look gets it as a trace would show it."""
        record = mark_if_interrupted(tables.to_record(db, row))
        is_exact = current_caller().has("ingest") and is_own(db, row)
        return record if is_exact else _redacted(record, guard_of(self.workspace))


def _redacted(record: TaskRecord, guard: Guard) -> TaskRecord:
    def redact(question: Question) -> Question:
        if decision := question.decision:
            texts = {name: guard.content(getattr(decision, name)) for name in ("reason", "arguments", "result")}
            decision = dataclasses.replace(decision, **texts)
        arguments = to_json(guard.content(parse_or_keep(question.arguments)))
        return dataclasses.replace(question, arguments=arguments, decision=decision)

    return dataclasses.replace(
        record,
        user=guard.identity(record.user),
        reason=guard.content(record.reason),
        waiting=list(map(redact, record.waiting)),
        decided=list(map(redact, record.decided)),
    )


def _unended(db: sqlite3.Connection, prefix: str) -> TaskRecord:
    record = tables.to_record(db, tables.find_task(db, prefix))
    check_not_ended(record.trace_id, record.status)
    return record
