"""Traces: what have the agents been doing?"""

from typing import Any, cast

import streamlit as st

from ...core.backend import use
from ...core.display import count, duration, plural, shorten
from ...tracing.queries.records import ConversationSummary, Filter, TracePage, TraceQuery
from ...tracing.store import Store
from .. import view
from ..elements import cost, link, page_header, pager, table
from ..filters import condition, filter_bar, is_filtered, narrowed
from ..markup import Content, Html, show, tag
from ..panels import welcome
from ..panels.trace_tables import failure_table, trace_table

QUESTION = "What have the agents been doing?"
PAGE_SIZE = 25
_ROWS = ("tasks", "conversations", "failures")
_ORDERS = ("newest", "oldest", "slowest", "dearest")


def draw() -> None:
    if welcome.has_no_traces():
        return welcome.first_trace(QUESTION)
    top = st.container()
    wanted = filter_bar()
    order = view.get("order") if view.get("order") in _ORDERS else _ORDERS[0]
    query = TraceQuery(wanted, cast(Any, order), PAGE_SIZE, view.offset())
    rows = view.get("rows") if view.get("rows") in _ROWS else _ROWS[0]
    if rows == "tasks":
        page = use(Store).traces(query)
        total, listing, sentence = page.total, trace_table(page.traces), _sentence(wanted, page)
    elif rows == "failures":
        failures = use(Store).failures(query)
        total, listing = failures.total, failure_table(failures.groups, {})
        sentence = f"These tasks failed in {plural(total, 'way')}." if total else "Nothing failed in these tasks."
        if failures.groups and not query.offset:
            most = failures.groups[0]
            commonest = f" The commonest is “{shorten(most.failure, 80)}”, in {plural(most.traces, 'task')}."
            sentence = [sentence, tag("span.light", commonest)]
    else:
        talks = use(Store).conversations(query)
        total, listing = talks.total, _conversation_table(talks.conversations)
        sentence = f"These tasks belong to {plural(total, 'conversation')}."
    with top:
        show(page_header(QUESTION, sentence))
    orders = None if rows == "failures" else _switch("order", _ORDERS, order)
    switches = tag("div.chips.apart", _switch("rows", _ROWS, rows), orders)
    show(switches, listing if total else None, pager(total, PAGE_SIZE, view.offset()))
    return None


def _conversation_table(conversations: list[ConversationSummary]) -> Html:
    headers = ["Conversation", "User", "Agent", "Latest task", "Tasks", "Failed", "Time", "Cost"]
    rows = [
        [
            link(
                shorten(talk.conversation, 40),
                view.to("traces", where=narrowed(condition("conversation", talk.conversation)), order="oldest"),
            ),
            shorten(talk.user or "-", 30),
            shorten(talk.agent or "-", 30),
            link(view.moment(talk.last_ns), view.to("trace", id=talk.last_trace_id)),
            count(talk.traces),
            count(talk.failed_traces),
            duration(talk.duration_ms),
            cost(talk),
        ]
        for talk in conversations
    ]
    return table(headers, rows, numbers=headers[4:])


def _switch(name: str, options: tuple[str, ...], chosen: str) -> Html:
    chips = [
        link(
            option.capitalize(),
            view.here(**{name: option}, offset=None),
            "chip.current" if option == chosen else "chip",
        )
        for option in options
    ]
    return tag("div.chips", chips)


def _sentence(wanted: Filter, page: TracePage) -> Content:
    total, failed = page.total, page.failed
    if not total:
        return "No task matches these filters."
    matching = f"{plural(total, 'task')} {'match' + 'es' * (total == 1) if is_filtered() else 'recorded'}"
    if wanted.status:
        return f"{matching}."
    if not failed:
        return f"{matching}, and none failed with an error."
    failures = link(f"{failed:,} failed with an error", view.here(status="failed", offset=None))
    return [f"{matching}, and ", failures, "."]
