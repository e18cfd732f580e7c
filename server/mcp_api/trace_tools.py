"""The tools that read traces: `problems`, `traces`, `trace`, `cost` and `sql`.

A tool's docstring is the description that an assistant reads.
"""

import json
from typing import Any, Literal
from zoneinfo import ZoneInfo

from pydantic import Field

from ...core.backend import use
from ...core.errors import NotFoundError
from ...core.jsontext import to_json
from ...problems import Problem, ProblemQuery, Problems
from ...problems.deciding_step import DecidingSteps, conclusion
from ...problems.report import caveats, problem_cost_text, scope_sentence
from ...tracing.queries import cost_text
from ...tracing.queries.records import Filter, Spend, TraceQuery
from ...tracing.queries.related_records import turns_around
from ...tracing.store import Store, load_trace
from ...tracing.traces.finalize import TRACE_LABELS
from ...tracing.traces.trace import Trace, TraceSpan
from ..readings import check_run_exists, cost_with_notes, span_content, whole_cost
from ..selection import GroupingArguments, SearchArguments, SelectionArguments
from .answers import ToolAnswer, iso_time, with_iso_times
from .arguments import PageArguments

# A whole span's JSON is sent in pieces of this many characters. One piece fits in an answer even if every character is
# escaped.
PART_LENGTH = 1_400
# The most characters of each text in a list of traces. The store also cuts these texts, at a greater length, so this
# limit makes sure that every cut is marked.
LISTED_WIDTH = 200
LISTED_FORKS = 5  # the latest ones


class ProblemsArguments(SearchArguments, PageArguments):
    pass


def problems(arguments: ProblemsArguments) -> ToolAnswer:
    """List what goes wrong in an agent's tasks, with the problem that has the most tasks first. Start here to learn
    what failed most, and what it cost.

    It finds errors, errors in tool results, loops, limits, empty, cut-off or refused answers, and outliers in cost,
    also in tasks whose status is completed. It reads production tasks, or evaluations if there are none. Each problem
    has its number of tasks, what those tasks cost, and trace ids as examples. A task can have several problems, so do
    not add up their costs. To see a problem's tasks, pass its id as `problem` to `traces` or `cost`.
    """
    bad, wanted, zone = arguments.bad(), arguments.to_filter(), arguments.zone
    report = use(Problems).find(ProblemQuery(wanted, bad, arguments.offset + arguments.limit, arguments.include_closed))
    notes = [scope_sentence(report), *caveats(report)] if report.tasks else [_why_empty(wanted, zone)]
    items = [_problem(problem, zone) for problem in arguments.page(report.problems)]
    return ToolAnswer({"tasks": report.tasks, "notes": notes}, items, report.total, period=wanted)


class TracesArguments(SelectionArguments, PageArguments):
    order: Literal["newest", "oldest", "slowest", "dearest"] = Field(
        "newest", description="The order of the list. dearest puts the most expensive first."
    )


def traces(arguments: TracesArguments) -> ToolAnswer:
    """List the tasks that began in a period. Each has its trace id, status, cost, scores, and the start of the user's
    words, the output and the error. Judges' traces are listed only if `where` has purpose=judge.
    """
    wanted, zone = arguments.selection(), arguments.zone
    page = use(Store).traces(TraceQuery(wanted, arguments.order, arguments.limit, arguments.offset))
    summary = {"tasks": page.total, "failed": page.failed, "notes": [] if page.total else [_why_empty(wanted, zone)]}
    items = [with_iso_times(_spend(listed), zone) for listed in page.traces]
    return ToolAnswer(summary, items, page.total, LISTED_WIDTH, "The tool `trace` shows more of each task.", wanted)


class TraceArguments(PageArguments):
    id: str = Field(description="The trace's id, or its first characters.")
    span_id: str | None = Field(
        None,
        description="Read this one span whole, with every message and attribute. The items are then consecutive "
        "parts of its JSON.",
    )


def trace(arguments: TraceArguments) -> ToolAnswer:
    """Show one task: its input, output, scores and cost, and its deciding step if `checkrein why` has looked for one.

    The items are its spans, depth first. A model call shows only the last message that it was sent, and its reply.
    """
    found, zone = load_trace(arguments.id), arguments.zone
    if arguments.span_id:
        return _whole_span(found, arguments)
    decided = next(iter(use(DecidingSteps).results([found.trace_id])), None)
    related = use(Store).related(found.trace_id, turns_around(found.top.facts))
    forks = [copy for copy in related.copies if copy.fork_step]
    summary = {
        "trace_id": found.trace_id,
        "status": found.status,
        "start_time": iso_time(found.start_ns, zone),
        "duration_ms": found.duration_ms,
        **_cost(found.priced_usd, found.unpriced_calls, cost_text.format_trace_cost(found)),
        **_without_none({label: found.top.facts.get(label) for label in TRACE_LABELS}),
        "input": found.input,
        "output": found.output,
        "error": found.top.error,
        "scores": found.scores,
        "score_comments": _without_none({score.name: score.comment for score in found.all_scores}),
        "deciding_step": decided and {"conclusion": conclusion(decided)} | with_iso_times(vars(decided), zone),
        "metadata": found.metadata,
        **_without_none({"previous_turn": related.previous_turn, "next_turn": related.next_turn}),
        "forks": [{"trace_id": fork.trace_id, "step": fork.fork_step} for fork in forks[:LISTED_FORKS]],
    }
    spans = found.shown_spans
    items = [_span(span, zone, is_whole=False) for span in arguments.page(spans)]
    return ToolAnswer(summary, items, len(spans), how_to_read="To read a span whole, give its span_id.")


class CostArguments(GroupingArguments, PageArguments):
    pass


def cost(arguments: CostArguments) -> ToolAnswer:
    """Report the tokens and the cost of the calls made in a period: in total, per task, and with an item for each
    group.

    It includes evaluations and judges, unless `where` has purpose=production.
    """
    wanted, keys = arguments.selection(), arguments.distinct_keys
    report, notes = cost_with_notes(wanted, keys)
    if not (report.total.traces or report.apart):
        notes.append(_why_empty(wanted, arguments.zone))
    summary = {
        "total": _spend(report.total),
        "not_in_total": list(map(_spend, report.apart)),
        "unpriced_models": [{"model": each.model, "calls": each.calls} for each in report.unpriced],
        "by": keys,
        "notes": notes,
    }
    return ToolAnswer(summary, list(map(_spend, arguments.page(report.groups))), len(report.groups), period=wanted)


class SqlArguments(PageArguments):
    query: str = Field(description="One SELECT or DESCRIBE. Each page runs it again, so give it an ORDER BY.")


def sql(arguments: SqlArguments) -> ToolAnswer:
    """Run one read-only query in DuckDB's SQL, for a question that the other tools do not answer.

    The views are `traces` (one row per task), `spans` and `scores`. `DESCRIBE traces` lists a view's columns. Their
    times are in UTC, whatever time_zone is. An unknown cost_usd is NULL, which sum() skips, so also select
    sum(unpriced_calls) from `traces`. A query cannot read files.
    """
    from ...tracing.export.tables import exact_json, plain_rows

    end = arguments.offset + arguments.limit
    table = use(Store).sql(arguments.query, end + 1)
    columns, rows = plain_rows(table.slice(min(arguments.offset, table.num_rows), arguments.limit))
    items = [json.loads(exact_json(dict(zip(columns, row, strict=True)))) for row in rows]
    total = table.num_rows if table.num_rows <= end else None
    how_to_read = "Select fewer columns, or a part of a text with substr."
    return ToolAnswer({"columns": columns}, items, total, 1_000, how_to_read)


def _cost(priced_usd: float | None, unpriced_calls: int, text: str) -> dict[str, Any]:
    """Return the JSON fields that report a cost. A partial sum goes in `priced_usd`, and not in `cost_usd`."""
    fields = {
        "cost": "unknown" if priced_usd is None else text,
        "cost_usd": whole_cost(priced_usd, unpriced_calls),
        "unpriced_calls": unpriced_calls,
    }
    return fields | ({"priced_usd": priced_usd} if unpriced_calls and priced_usd is not None else {})


def _spend(spend: Spend) -> dict[str, Any]:
    return vars(spend) | _cost(spend.cost_usd, spend.unpriced_calls, cost_text.format_spend(spend))


def _problem(problem: Problem, zone: ZoneInfo) -> dict[str, Any]:
    spent = _cost(problem.cost_usd, problem.unpriced_calls, problem_cost_text(problem))
    return with_iso_times(vars(problem), zone) | spent | {"trend": problem.trend.direction}


def _span(span: TraceSpan, zone: ZoneInfo, is_whole: bool) -> dict[str, Any]:
    fields = {"span_id": span.span.span_id, "start_time": iso_time(span.span.start_ns, zone)}
    content = {name: getattr(span, name) for name in ("depth", "step", "kind", "name", "duration_ms", "error")}
    if span.call == "model":
        content |= {name: span.facts.get(name) for name in ("model", "input_tokens", "output_tokens")}
    content |= span_content(span, all_messages=is_whole) | {"replaced": span.is_replaced or None}
    if is_whole:
        content |= {"events": span.span.events, "attributes": span.span.attributes}
    spent = {"cost_usd": span.cost_usd, "cost_source": span.cost_source} if span.cost_source else {}
    return fields | spent | _without_none(content)


def _whole_span(found: Trace, arguments: TraceArguments) -> ToolAnswer:
    span = next((each for each in found.spans if each.span.span_id == arguments.span_id), None)
    if span is None:
        raise NotFoundError(f"The trace has no span {arguments.span_id!r}. Leave out span_id to list its spans.")
    text = to_json(_span(span, arguments.zone, is_whole=True))
    starts = range(0, len(text), PART_LENGTH)
    parts = [text[start : start + PART_LENGTH] for start in arguments.page(starts)]
    return ToolAnswer({"trace_id": found.trace_id, "span_id": arguments.span_id}, parts, len(starts), PART_LENGTH)


def _why_empty(wanted: Filter, zone: ZoneInfo) -> str:
    """Return a message for a query that matched no task. It gives the period of the stored tasks, if there are any.

    Without this message, an assistant that used the wrong period or folder might conclude that the agent has no
    problems.
    """
    check_run_exists(wanted)
    if times := use(Store).time_range(Filter()):
        return f"No task matches. The stored tasks began from {iso_time(times[0], zone)} to {iso_time(times[1], zone)}."
    return (
        "No task is stored at all. If some should be, `checkrein mcp` has started in the wrong folder. Set "
        "CHECKREIN_HOME to the project's .checkrein folder, or CHECKREIN_URL to its server."
    )


def _without_none(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
