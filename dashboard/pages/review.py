"""The Review page: open tasks, and the tool calls that await a person's decision."""

import time
from dataclasses import dataclass, field, replace
from functools import partial

import streamlit as st

from ...core.audit import digest
from ...core.backend import use
from ...core.display import plural, shorten
from ...core.errors import CheckreinError
from ...harness import control
from ...harness.durable.decided_calls import DecidedCall, decided_call, logged_decisions
from ...harness.durable.records import Question, TaskRecord
from ...tracing.queries.records import Filter, TraceQuery
from ...tracing.store import Store
from .. import view
from ..actions import ActionResult, Fields, Form
from ..elements import badge, link, page_header, pager, pretty, status, subpages, text_block
from ..live import read_and_watch
from ..markup import Content, Html, show, tag
from ..panels import welcome
from ..panels.samples import REVIEW_PAGES

QUESTION = "Is a task waiting for a person?"
PAGE_SIZE = 10


@dataclass
class _Card:
    """One task's box on the Review page.

    `questions` holds each request for a person's decision that the page has shown for the task, including those that
    have since been decided.
    """

    task: TaskRecord
    questions: dict[str, Question] = field(default_factory=dict)  # by id
    has_ended: bool = False
    logged: dict[str, DecidedCall] = field(default_factory=dict)  # from the audit log, by the question's id

    def waits_on(self, question: Question) -> bool:
        return not self.has_ended and any(each.id == question.id for each in self.task.waiting)


def draw() -> None:
    tasks, start = read_and_watch(_open_tasks), view.offset()
    cards = _cards(tasks)
    show(page_header(QUESTION, _sentence(tasks)), subpages(REVIEW_PAGES, sample=view.get("sample")))
    if not cards:
        return welcome.first_approval()
    shown = cards[start : start + PAGE_SIZE]
    traces = use(Store).traces(TraceQuery(Filter(where={"trace": [card.task.trace_id for card in shown]}))).traces
    inputs = {trace.trace_id: trace.input or trace.name for trace in traces}
    for card in shown:
        with st.container(border=True, key=f"task-{card.task.trace_id}"):
            about, controls = st.columns([7, 3])
            with about:
                _draw_task_summary(card, inputs.get(card.task.trace_id))
            if not card.has_ended:
                with controls:
                    _draw_task_controls(card.task)
            for question in card.questions.values():
                _draw_decision_form(card, question)
    if not all(card.waits_on(question) for card in cards for question in card.questions.values()):
        st.button("Clear the decided calls", on_click=_clear)
    return show(pager(len(cards), PAGE_SIZE, start))


def _open_tasks() -> list[TaskRecord]:
    """Return the tasks that have not ended. Those waiting for a person's decision come first, longest wait first."""
    tasks = [
        replace(task, updated_ns=0) for task in control.tasks(ended=0)
    ]  # ignore progress, or every step would redraw the page
    return sorted(tasks, key=lambda task: (0, task.waiting[0].asked_ns) if task.waiting else (1, task.started_ns))


def _cards(tasks: list[TaskRecord]) -> list[_Card]:
    """Return the cards to show for `tasks`, in display order.

    A card that has shown a request for a decision keeps its position after the decision, even if its task has ended.
    Otherwise another task's buttons could move under the mouse pointer just before a click.
    """
    remembered: dict[str, _Card] = view.page_memory()
    for card in remembered.values():
        card.has_ended = True
    for task in tasks:
        if task.waiting or task.trace_id in remembered:
            card = remembered.setdefault(task.trace_id, _Card(task))
            card.task, card.has_ended = task, False
            card.questions |= {each.id: each for each in task.decided if each.id in card.questions}
            card.questions |= {each.id: each for each in task.waiting}
    return [*remembered.values(), *(_Card(task) for task in tasks if task.trace_id not in remembered)]


def _clear() -> None:
    view.page_memory().clear()
    view.go(view.here(offset=None))


def _awaits_a_resume(task: TaskRecord) -> bool:
    return task.status not in ("running", "queued") and not task.waiting


def _sentence(tasks: list[TaskRecord]) -> Content:
    calls, running = sum(len(task.waiting) for task in tasks), sum(task.status == "running" for task in tasks)
    idle, queued = sum(map(_awaits_a_resume, tasks)), sum(task.status == "queued" for task in tasks)
    rest = f"{plural(running, 'task')} {'is' if running == 1 else 'are'} running" if running else "No task is running"
    rest += f", {queued:,} {'is' if queued == 1 else 'are'} queued" * bool(queued)
    rest += f", and {idle:,} can be resumed" * bool(idle)
    claim = f"{plural(calls, 'tool call')} wait{'s' * (calls == 1)}" if calls else "No tool call waits"
    return [f"{claim} for a decision. ", tag("span.light", f"{rest}.")]


def _draw_task_summary(card: _Card, asked: str | None) -> None:
    task, state = card.task, "ended" if card.has_ended else card.task.status
    earlier = (decided_call(task.trace_id, each) for each in task.decided if each.id not in card.questions)
    user = f"for {shorten(task.user, 40)} · " if task.user else ""
    show(
        tag(
            "div.byline",
            tag("b", shorten(task.agent, 60)),
            status(state),
            badge(f"asked to {task.signal}", "warn") if task.signal and state == "running" else None,
            tag("span.muted", f"{user}began {view.format_time(task.started_ns)}"),
            link("Open trace →", view.to("trace", id=task.trace_id)) if asked else None,
        ),
        tag("div.text", asked),
        tag("div.muted", task.reason, _how_to_resume(task)) if _awaits_a_resume(task) and not card.questions else None,
        (tag("div.text", f"{call.describe()}.") for call in earlier if call),
    )


def _how_to_resume(task: TaskRecord) -> Content:
    return [" Resume it with ", tag("code", f"checkrein resume {task.trace_id[:12]}"), "."]


def _question_text(question: Question) -> Html:
    tool = tag("b.data", question.tool)
    until = f" The request expires at {view.format_time(question.expires_ns)}." if question.expires_ns else None
    if question.kind == "approval":
        return tag("div", "The agent asks to call ", tool, ".", until)
    return tag("div", tool, " may or may not have taken effect. Find out, and say which.", until)


def _decision(card: _Card, question: Question) -> DecidedCall | None:
    """Return what a person decided about `question`, which is no longer waiting. Return None if nobody decided it.

    The decision normally comes from the task's journal. But the task may have ended since the page last read it, and
    the journal of an ended task is deleted. In that case, the decision is read from the audit log.
    """
    if known := decided_call(card.task.trace_id, question) or card.logged.get(question.id):
        return known
    if not (call := _logged_decision(card.task.trace_id, question)):
        return None
    if call.arguments:
        card.logged[question.id] = call
        return call
    return read_and_watch(partial(_logged_decision, card.task.trace_id, question))  # its spans may not be stored yet


def _logged_decision(trace_id: str, question: Question) -> DecidedCall | None:
    answers = [c for c in logged_decisions(trace_id) if c.path == question.path and c.time_ns >= question.asked_ns]
    if answers and answers[-1].ruling != "edited":
        return replace(answers[-1], arguments=question.arguments)
    return answers[-1] if answers else None


def _decision_text(card: _Card, question: Question, call: DecidedCall | None) -> Html:
    if call:
        words = f"{call.describe(width=60)}."
    else:
        has_expired = question.expires_ns and question.expires_ns <= time.time_ns()
        cause = "its task has ended" if card.has_ended and not has_expired else "the request expired"
        words = f"{question.tool} needs no decision: {cause}."
    is_idle = not card.has_ended and _awaits_a_resume(card.task)
    return tag("div", tag("b", words), tag("span.muted", _how_to_resume(card.task)) if is_idle else None)


def _draw_decision_form(card: _Card, question: Question) -> None:
    trace_id, is_closed = card.task.trace_id, not card.waits_on(question)
    call = _decision(card, question) if is_closed else None
    given, reason, result = (call.arguments, call.reason, call.result) if call else (question.arguments, None, None)

    def approve(arguments: str | None = None, result: str | None = None, again: bool = False) -> ActionResult:
        control.approve(trace_id, arguments=arguments, result=result, again=again, call=question.id)
        edited = " with your arguments" * bool(arguments)
        return ActionResult(f"Approved {question.tool}{edited}. It applies once the task resumes.")

    def approve_as_typed(fields: Fields) -> ActionResult:
        return approve(None if pretty(fields["arguments"]) == pretty(question.arguments) else fields["arguments"])

    def took_effect(fields: Fields) -> ActionResult:
        if not fields["result"].strip():
            raise CheckreinError(f"Enter what {question.tool} returned. The model will get it as the result.")
        return approve(result=fields["result"].strip())

    def reject(fields: Fields) -> ActionResult:
        control.reject(trace_id, fields["reason"].strip() or None, call=question.id)
        return ActionResult(f"Rejected {question.tool}. The model is told once the task resumes.")

    form = Form(f"decide-{trace_id}-{question.id}-{is_closed and digest(repr(call))[:8]}", needs="approve")
    with st.form(form.key, border=False, enter_to_submit=False):
        show(
            _decision_text(card, question, call) if is_closed else _question_text(question),
            text_block(question.arguments) if question.kind == "outcome" else None,
        )
        left, right = st.columns(2)
        label = "Reason for rejecting, which the model will read"
        right.text_input(label, reason or "", key=form.field("reason"), disabled=is_closed)
        right.form_submit_button("Reject", disabled=is_closed, **form.button("reject", reject))
        if question.kind == "approval":
            label, text = "Arguments" if is_closed else "Arguments, which you may edit", pretty(given) if given else ""
            left.text_area(label, text, "content", key=form.field("arguments"), disabled=is_closed)
            on_click = form.button("approve", approve_as_typed)
            left.form_submit_button("Approve", type="primary", disabled=is_closed, **on_click)
        else:
            label = "If it took effect, what it returned"
            left.text_input(label, result or "", key=form.field("result"), disabled=is_closed)
            with left.container(horizontal=True):
                st.form_submit_button("It took effect", disabled=is_closed, **form.button("took-effect", took_effect))
                on_click = form.button("again", lambda _: approve(again=True))
                st.form_submit_button("It did not: run it again", disabled=is_closed, **on_click)


def _draw_task_controls(task: TaskRecord) -> None:
    def instruct(fields: Fields) -> ActionResult:
        if not fields["words"].strip():
            raise CheckreinError("The instruction is empty.")
        control.instruct(task.trace_id, fields["words"])
        return ActionResult("The model reads this at its next call.")

    def pause(_: Fields) -> ActionResult:
        control.pause(task.trace_id)
        return ActionResult("The task pauses after its current step.")

    def stop(_: Fields) -> ActionResult:
        control.stop(task.trace_id)
        return ActionResult("The task takes no further step.")

    message, signals = Form(f"say-{task.trace_id}", clears=True), Form(f"signal-{task.trace_id}")
    with st.container(horizontal=True, horizontal_alignment="right"):
        # The keys keep an open popover with its task when the cards move.
        with (
            st.popover("Instruct", type="tertiary", key=f"instruct-{task.trace_id}"),
            st.form(message.key, border=False, width=420),
        ):
            st.text_input("A message for the model's next call", key=message.field("words"))
            st.form_submit_button("Send", **message.button("send", instruct))
        if task.status == "running":
            st.button("Pause", type="tertiary", **signals.button("pause", pause))
        with st.popover("Stop", type="tertiary", key=f"stop-{task.trace_id}"):
            show("A stopped task cannot be resumed.")
            st.button("Yes, stop it", type="primary", **signals.button("stop", stop))
