"""The tables of tasks and of failures."""

from ...core.display import count, duration, plural, shorten
from ...tracing.queries.records import FailureGroup, TraceSummary
from ...tracing.tracebacks import without_traceback
from .. import view
from ..elements import badge, cost, link, status, table, version
from ..markup import Content, Html, tag

_FAILURE_HEADERS = ["Failure, with its latest message", "Step", "Latest", "Times", "Tasks", "Did not recover"]
SCORES_SHOWN = 2


def trace_table(traces: list[TraceSummary]) -> Html:
    headers = ["Task", "Started", "Status", "Scores", "Time", "Tokens", "Cost"]
    return table(headers, map(_trace_row, traces), numbers=headers[-3:])


def _trace_row(trace: TraceSummary) -> list[Content]:
    about = [
        version(trace.version or trace.run or "") if trace.version or trace.run else trace.agent or trace.name,
        f" · case {shorten(trace.case, 30)}" if trace.case else None,
        f" · {trace.purpose}" if trace.purpose != "production" else None,
        " · " if trace.error or trace.output else None,
        tag("span.error", trace.error) if trace.error else trace.output,
    ]
    day, time = view.format_time(trace.start_ns).split()
    scores = [tag("div", f"{shorten(name, 16)} ", tag("b", f"{value:.3g}")) for name, value in trace.scores.items()]
    return [
        tag(
            "div.preview", link(trace.input or trace.name, view.to("trace", id=trace.trace_id)), tag("div.muted", about)
        ),
        tag("div.nowrap", time, tag("div.muted", day)),
        status(trace.status),
        tag("div.nowrap", scores[:SCORES_SHOWN] or "-", title=", ".join(f"{n} {v:g}" for n, v in trace.scores.items())),
        duration(trace.duration_ms),
        [
            f"{count(trace.input_tokens)} → {count(trace.output_tokens)}" if trace.llm_calls else "-",
            tag("div.muted", plural(trace.llm_calls, "model call")),
        ],
        tag("div.stack", cost(trace)),
    ]


def failure_table(groups: list[FailureGroup], scope: view.Parts) -> Html:
    """Return an HTML table of failed tasks, grouped by the kind of failure and the step that failed.

    `scope` holds URL query parameters to add to each link in the table.
    """
    return table(_FAILURE_HEADERS, (_failure_row(group, scope) for group in groups), numbers=_FAILURE_HEADERS[3:])


def _failure_row(group: FailureGroup, scope: view.Parts) -> list[Content]:
    traces = view.to("traces", **scope, failure=group.failure)
    message = without_traceback(group.message or "").removeprefix(f"{group.kind}: ")
    return [
        tag("div.preview", link(group.kind, traces, "top"), tag("div.muted", message, title=message)),
        tag("span.nowrap", shorten(group.step, 36), badge(group.call) if group.call else None),
        link(view.format_time(group.last_ns), view.to("trace", id=group.trace_id, span=group.span_id), "nowrap"),
        count(group.spans),
        link(count(group.traces), traces, "top"),
        count(group.fatal_traces),
    ]
