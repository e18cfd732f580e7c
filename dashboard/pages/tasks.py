"""Review: does a task wait for a person?"""

from dataclasses import replace

import streamlit as st

from ...core.backend import use
from ...core.display import plural, shorten
from ...core.errors import CheckreinError
from ...core.jsontext import parse_or_keep
from ...harness import control
from ...harness.durable.records import Question, TaskRecord
from ...tracing.queries import Filter, TraceQuery
from ...tracing.store import Store
from .. import view
from ..actions import perform
from ..live import followed
from ..markup import Content, show, tag
from ..parts import answer, badge, link, pager, pretty, status, subpages, text_block
from . import welcome

QUESTION = "Does a task wait for a person?"
REVIEW_PAGES = {"review": "Tasks and approvals", "label": "Label a sample", "judge": "The judge's calibration"}
PAGE_SIZE = 10


def draw() -> None:
    tasks, start = followed(_unended), view.offset()
    show(answer(QUESTION, _sentence(tasks)), subpages(REVIEW_PAGES, sample=view.get("sample")))
    if not tasks:
        return welcome.first_approval()
    shown = tasks[start : start + PAGE_SIZE]
    traces = use(Store).traces(TraceQuery(Filter(where={"trace": [task.trace_id for task in shown]}))).traces
    inputs = {trace.trace_id: trace.input or trace.name for trace in traces}
    for task in shown:
        with st.container(border=True, key=f"task-{task.trace_id}"):
            about, controls = st.columns([7, 3])
            with about:
                _about(task, inputs.get(task.trace_id))
            with controls:
                _step_in(task)
            for question in task.waiting:
                _decide(task, question)
    return show(pager(len(tasks), PAGE_SIZE, start))


def _unended() -> list[TaskRecord]:
    """Those with a question first, and a new one behind them, so that no button moves as a person reaches for it."""
    tasks = [replace(task, updated_ns=0) for task in control.tasks(ended=0)]  # a step taken is no news
    return sorted(tasks, key=lambda task: (0, task.waiting[0].asked_ns) if task.waiting else (1, task.started_ns))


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


def _about(task: TaskRecord, asked: str | None) -> None:
    user = f"for {shorten(task.user, 40)} · " if task.user else ""
    resume = [f"{task.reason or ''} It goes on with ", tag("code", f"checkrein resume {task.trace_id[:12]}"), "."]
    show(
        tag(
            "div.byline",
            tag("b", shorten(task.agent, 60)),
            status(task.status),
            badge(f"asked to {task.signal}", "warn") if task.signal and task.status == "running" else None,
            tag("span.muted", f"{user}began {view.moment(task.started_ns)}"),
            link("Open trace →", view.to("trace", id=task.trace_id)) if asked else None,
        ),
        tag("div.text", asked),
        tag("div.muted", resume) if _awaits_a_resume(task) else None,
    )


def _decide(task: TaskRecord, question: Question) -> None:
    key, tool = f"{task.trace_id}-{question.path}-{question.asked_ns}", tag("b.data", question.tool)
    until = f" Its time runs out at {view.moment(question.expires_ns)}." if question.expires_ns else None

    def approve(by: str, arguments: str | None = None, result: str | None = None, again: bool = False) -> str:
        if result == "":
            raise CheckreinError(f"Say what {question.tool} gave, which the model will be told.")
        control.approve(task.trace_id, arguments=arguments, result=result, again=again, call=question.path, by=by)
        return f"Approved {question.tool}{' with your arguments' * bool(arguments)}. It applies once the task resumes."

    def reject(by: str) -> str:
        control.reject(task.trace_id, reason.strip() or None, call=question.path, by=by)
        return f"Rejected {question.tool}. The model is told once the task resumes."

    with st.form(f"decide-{key}", border=False, enter_to_submit=False):
        if question.kind == "approval":
            show(tag("div", "It asks to call ", tool, ".", until))
        else:
            unknown = " may or may not have taken effect. Find out, and say which."
            show(tag("div", tool, unknown, until), text_block(question.arguments))
        left, right = st.columns(2)
        reason = right.text_input("If you reject it, the model is told why", key=f"reason-{key}")
        if question.kind == "approval":
            text = left.text_area("Arguments, which you may edit", pretty(question.arguments), "content", key=key)
            edited = None if parse_or_keep(text) == parse_or_keep(question.arguments) else text
            if left.form_submit_button("Approve", type="primary"):
                perform(lambda by: approve(by, arguments=edited))
        else:
            gave = left.text_input("If it took effect, what it gave", key=key).strip()
            buttons = left.container(horizontal=True)
            if buttons.form_submit_button("It took effect"):
                perform(lambda by: approve(by, result=gave))
            if buttons.form_submit_button("It did not: run it again"):
                perform(lambda by: approve(by, again=True))
        if right.form_submit_button("Reject"):
            perform(reject)


def _step_in(task: TaskRecord) -> None:
    def instruct(by: str) -> str:
        if not words.strip():
            raise CheckreinError("An instruction needs some words.")
        control.instruct(task.trace_id, words, by=by)
        return "The model reads this at its next call."

    def pause(by: str) -> str:
        control.pause(task.trace_id, by=by)
        return "The task pauses after its current step."

    def stop(by: str) -> str:
        control.stop(task.trace_id, by=by)
        return "The task takes no further step."

    with st.container(horizontal=True, horizontal_alignment="right"):
        with st.popover("Instruct", type="tertiary"), st.form(f"say-{task.trace_id}", True, border=False, width=420):
            words = st.text_input("A message for the model's next call")
            if st.form_submit_button("Send"):
                perform(instruct)
        if task.status == "running" and st.button("Pause", key=f"pause-{task.trace_id}", type="tertiary"):
            perform(pause)
        with st.popover("Stop", type="tertiary"):
            show("A stopped task cannot be resumed.")
            if st.button("Yes, stop it", key=f"stop-{task.trace_id}", type="primary"):
                perform(stop)
