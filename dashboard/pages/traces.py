"""The Traces page: a filtered list of tasks, conversations or failures."""

from typing import Any, cast

import streamlit as st

from ...core.backend import use
from ...core.display import count, duration, plural, shorten
from ...tracing.queries.records import ConversationSummary, Filter, TracePage, TraceQuery
from ...tracing.queries.related_records import whole_conversations
from ...tracing.store import Store
from .. import view
from ..elements import cost, link, page_header, pager, table
from ..filters import condition, filter_bar, is_filtered
from ..markup import Content, Html, show, tag
from ..panels import welcome
from ..panels.trace_tables import failure_table, trace_table

QUESTION = "What have the agents been doing?"
PAGE_SIZE = 25
_ROWS = ("tasks", "conversations", "failures")
_ORDERS = ("newest", "oldest", "slowest", "dearest")
_CAPTIONS = {"dearest": "Most expensive"}  # any other option's caption is its capitalized value


def draw() -> None:
    if welcome.has_no_traces():
        return welcome.first_trace(QUESTION)
    top = st.container()
    task_filter = filter_bar()
    order = view.get("order") if view.get("order") in _ORDERS else _ORDERS[0]
    query = TraceQuery(task_filter, cast(Any, order), PAGE_SIZE, view.offset())
    rows = view.get("rows") if view.get("rows") in _ROWS else _ROWS[0]
    sentence: Content
    if rows == "tasks":
        page = use(Store).traces(query)
        total, listing, sentence = (
            page.total,
            trace_table(page.traces),
            [_sentence(task_filter, page), _whole(task_filter)],
        )
    elif rows == "failures":
        failures = use(Store).failures(query)
        total, listing = failures.total, failure_table(failures.groups, {})
        sentence = f"These tasks failed in {plural(total, 'way')}." if total else "Nothing failed in these tasks."
        if failures.groups and not query.offset:
            most = failures.groups[0]
            most_common = f" The most common is “{shorten(most.failure, 80)}”, in {plural(most.traces, 'task')}."
            sentence = [sentence, tag("span.light", most_common)]
    else:
        conversations = use(Store).conversations(query)
        total, listing = conversations.total, _conversation_table(conversations.conversations, task_filter)
        scope = " Evaluations are listed only if you choose their run." * (not total and not task_filter.run)
        sentence = f"These tasks belong to {plural(total, 'conversation')}.{scope}"
    with top:
        show(page_header(QUESTION, sentence))
    orders = None if rows == "failures" else _switch("order", _ORDERS, order)
    switches = tag("div.chips.apart", _switch("rows", _ROWS, rows), orders)
    show(switches, listing if total else None, pager(total, PAGE_SIZE, view.offset()))
    return None


def _whole(task_filter: Filter) -> Html | None:
    """Return a sentence that gives the number of turns and the cost of the conversation that `task_filter` names.

    The figures cover the whole conversation, even if the filter selects only some of its turns. Return None unless the
    filter names exactly one conversation, and that conversation is found.
    """
    if len(named := task_filter.where.get("conversation", ())) != 1 or not any(named):
        return None
    for summary in use(Store).conversations(TraceQuery(whole_conversations(task_filter), limit=1)).conversations:
        spent = [", and cost ", cost(summary)] if summary.cost_usd is not None or summary.unpriced_calls else None
        return tag("span.light", f" The conversation has {plural(summary.traces, 'turn')}", spent, ".")
    return None


def _conversation_table(conversations: list[ConversationSummary], task_filter: Filter) -> Html:
    turns = whole_conversations(task_filter)
    shared = [condition(key, value) for key, values in turns.where.items() if key != "conversation" for value in values]

    def opener(conversation: str) -> Html:
        where = [condition("conversation", conversation), *shared]
        return link(conversation, view.to_unfiltered("traces", where=where, run=turns.run, order="oldest"))

    headers = ["Conversation", "User", "Agent", "Latest turn", "Turns", "Failed", "Time", "Cost"]
    rows = [
        [
            tag("div.cell", opener(summary.conversation)),
            shorten(summary.user or "-", 30),
            shorten(summary.agent or "-", 30),
            link(view.format_time(summary.last_ns), view.to("trace", id=summary.last_trace_id)),
            count(summary.traces),
            count(summary.failed_traces),
            duration(summary.duration_ms),
            cost(summary),
        ]
        for summary in conversations
    ]
    return table(headers, rows, numbers=headers[4:])


def _switch(name: str, options: tuple[str, ...], chosen: str) -> Html:
    chips = [
        link(
            _CAPTIONS.get(option, option.capitalize()),
            view.here(**{name: option}, offset=None),
            "chip.current" if option == chosen else "chip",
        )
        for option in options
    ]
    return tag("div.chips", chips)


def _sentence(task_filter: Filter, page: TracePage) -> Content:
    total, failed = page.total, page.failed
    if not total:
        return "No task matches these filters."
    matching = f"{plural(total, 'task')} {'match' + 'es' * (total == 1) if is_filtered() else 'recorded'}"
    if task_filter.status:
        return f"{matching}."
    if not failed:
        return f"{matching}, and none failed with an error."
    failures = link(f"{failed:,} failed with an error", view.here(status="failed", offset=None))
    return [f"{matching}, and ", failures, "."]
