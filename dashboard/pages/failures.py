"""Failures by kind and step, the most frequent first."""

from ...core.display import count, shorten
from ...tracing.health import FailureGroup
from .. import view
from ..markup import Content, Html, tag
from ..parts import badge, link, table

_FAILURE_HEADERS = ["Failure, with its latest message", "Step", "Latest", "Times", "Tasks", "Did not recover"]


def failure_table(groups: list[FailureGroup], scope: view.Parts) -> Html:
    return table(_FAILURE_HEADERS, (_failure_row(group, scope) for group in groups), numbers=_FAILURE_HEADERS[3:])


def _failure_row(group: FailureGroup, scope: view.Parts) -> list[Content]:
    traces = view.to("traces", **scope, failure=group.failure)
    message = (group.message or "").removeprefix(f"{group.kind}: ")
    return [
        tag("div.preview", link(group.kind, traces, "top"), tag("div.muted", message, title=message)),
        tag("span.nowrap", shorten(group.step, 36), badge(group.call) if group.call else None),
        link(view.moment(group.last_ns), view.to("trace", id=group.trace_id, span=group.span_id), "nowrap"),
        count(group.spans),
        link(count(group.traces), traces, "top"),
        count(group.fatal_traces),
    ]
