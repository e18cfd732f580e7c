"""The routes of the read API. Each function's docstring is its description in the OpenAPI document."""

import sys
from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from ...core.backend import use
from ...core.errors import CheckreinError, NotFoundError
from ...evals.runs.run import stored_runs
from ...evals.runs.run_log import RunLog
from ...problems import ProblemQuery, Problems
from ...problems.report import caveats, scope_sentence
from ...rollouts.service import Rollouts
from ...tracing.queries.listing_records import ScoreFilter, TraceBookmark
from ...tracing.queries.records import CostGroup, Filter
from ...tracing.store import Store, load_trace
from ..readings import check_run_exists, compare_stored, cost_with_notes
from ..rest_routes import KEY_ERRORS, CheckedRequest, CheckedRoute, Error, Responses, json_response, needs_scope
from ..selection import (
    GroupingArguments,
    PairArguments,
    PeriodArguments,
    SearchArguments,
    SelectionArguments,
    StrictArguments,
)
from .paging import PageQuery, Pager
from .problem_models import ProblemItem, ProblemList
from .rollout_models import RolloutDetail, RolloutItem, RolloutList
from .run_models import RunComparison, RunDetail, RunItem, RunList
from .trace_models import (
    CostBreakdown,
    CostItem,
    CostPerTask,
    CostTotal,
    ModelWithoutPrice,
    ScoreItem,
    ScoreList,
    SpanItem,
    TraceDetail,
    TraceItem,
    TraceList,
    key_values,
)


class TraceListQuery(PageQuery, SelectionArguments):
    all_traces: bool = Field(False, description="Include judges' traces, and traces that are not tasks.")


class ScoreListQuery(PageQuery, PeriodArguments):
    name: str | None = None
    trace_id: str | None = Field(None, pattern="^[0-9a-fA-F]{32}$")
    conversation: str | None = Field(None, description="Only the scores that were sent with this conversation.")
    source: str | None = Field(None, description="Such as application, person, scorer or judge.")


class CostBreakdownQuery(PageQuery, GroupingArguments):
    pass


class RunComparisonQuery(PageQuery, PairArguments):
    pass


class ProblemListQuery(PageQuery, SearchArguments):
    pass


_ERRORS: Responses = KEY_ERRORS | {
    400: {"model": Error, "description": "A parameter is unknown, empty, repeated or invalid."},
    404: {"model": Error, "description": "There is no such trace, run, rollout or problem."},
    503: {"model": Error, "description": "The server is overloaded, or cannot reach its store. Retry later."},
}
_READ = needs_scope("read")

router = APIRouter(prefix="/v1", route_class=CheckedRoute, responses=_ERRORS)


@router.get("/traces", response_model=TraceList, openapi_extra=_READ)
async def list_traces(request: CheckedRequest, query: Annotated[TraceListQuery, Query()]) -> Response:
    """List the tasks that began in a period, newest first."""

    def read() -> TraceList:
        pager = Pager(request.scope["path"], query)
        wanted = pager.with_fixed_period(query).selection(all_traces=query.all_traces)
        listed = use(Store).traces_after(wanted, pager.position and TraceBookmark(*pager.position), query.limit)
        if not listed.traces:
            check_run_exists(wanted)
        mark = listed.bookmark
        cursor = pager.cursor_at([mark.last, mark.rootless]) if mark else None
        return TraceList(traces=list(map(TraceItem.of, listed.traces)), next_cursor=cursor)

    return await _answer(request, query, read)


@router.get("/traces/{id}", response_model=TraceDetail, openapi_extra=_READ)
async def get_trace(request: CheckedRequest, id: str, query: Annotated[PageQuery, Query()]) -> Response:
    """Read a trace by its id, or by the first characters of its id. Its spans are in order of their start."""

    def read() -> TraceDetail:
        pager, trace = Pager(request.scope["path"], query), load_trace(id)
        spans, cursor = pager.page(trace.spans, lambda each: [each.span.start_ns, each.span.span_id])
        listed = use(Store).traces_after(Filter(all_traces=True, trace_ids=[trace.trace_id]), None, 1).traces
        if not listed:
            raise NotFoundError(f"The trace {trace.trace_id} has just been deleted.")
        whole = {"input": trace.input, "output": trace.output, "error": trace.top.error}
        return TraceDetail.of(listed[0], **whole, spans=list(map(SpanItem.of, spans)), next_cursor=cursor)

    return await _answer(request, query, read)


@router.get("/scores", response_model=ScoreList, openapi_extra=_READ)
async def list_scores(request: CheckedRequest, query: Annotated[ScoreListQuery, Query()]) -> Response:
    """List the scores that were given in a period, oldest first. A score that is replaced moves to its new time."""

    def read() -> ScoreList:
        pager, trace_id = Pager(request.scope["path"], query), query.trace_id and query.trace_id.lower()
        since_ns, until_ns = pager.with_fixed_period(query).period()
        wanted = ScoreFilter(since_ns, until_ns, query.name, trace_id, query.conversation, query.source)
        found = use(Store).scores_after(wanted, pager.position, query.limit + 1)
        scores, cursor = pager.page(found, lambda score: [score.time_ns, score.id])
        return ScoreList(scores=list(map(ScoreItem.of, scores)), next_cursor=cursor)

    return await _answer(request, query, read)


@router.get("/cost", response_model=CostBreakdown, openapi_extra=_READ)
async def get_cost(request: CheckedRequest, query: Annotated[CostBreakdownQuery, Query()]) -> Response:
    """Report the tokens and the cost of the calls that were made in a period. The groups are in order of their keys.

    The report includes evaluations and judges, unless `where` has purpose=production.
    """

    def read() -> CostBreakdown:
        pager, keys = Pager(request.scope["path"], query), query.distinct_keys
        wanted = pager.with_fixed_period(query).selection()
        report, notes = cost_with_notes(wanted, keys)
        if not (report.total.traces or report.apart):
            check_run_exists(wanted)
        groups, cursor = pager.page(report.groups, _group_order)
        return CostBreakdown(
            total=CostTotal.of(report.total),
            not_in_total=[CostItem.of(group, ["purpose"]) for group in report.apart],
            per_task=CostPerTask.build(report.per_task) if report.per_task else None,
            unpriced_models=list(map(ModelWithoutPrice.build, report.unpriced)),
            notes=notes,
            groups=[CostItem.of(group, keys) for group in groups],
            next_cursor=cursor,
        )

    return await _answer(request, query, read)


@router.get("/runs", response_model=RunList, openapi_extra=_READ)
async def list_runs(request: CheckedRequest, query: Annotated[PageQuery, Query()]) -> Response:
    """List the evaluation runs, newest first."""

    def read() -> RunList:
        pager = Pager(request.scope["path"], query)
        runs, cursor = pager.page(use(RunLog).runs(), lambda run: [-run.info.created_ns, run.info.name])
        return RunList(runs=list(map(RunItem.of, runs)), next_cursor=cursor)

    return await _answer(request, query, read)


@router.get("/runs/{name:path}", response_model=RunDetail, openapi_extra=_READ)
async def get_run(request: CheckedRequest, name: str, query: Annotated[PageQuery, Query()]) -> Response:
    """Read a run. Its trials are in order of their case's id, and then of their number."""

    def read() -> RunDetail:
        pager, [run] = Pager(request.scope["path"], query), stored_runs([name])
        return RunDetail.of_run(run, *pager.page(run.trials, lambda trial: [trial.case, trial.trial]))

    return await _answer(request, query, read)


@router.get("/comparisons", response_model=RunComparison, openapi_extra=_READ)
async def compare_runs(request: CheckedRequest, query: Annotated[RunComparisonQuery, Query()]) -> Response:
    """Compare two runs on the cases that they share. The cases that changed are in order of their ids.

    The verdict inconclusive does not mean that the versions are equal. The verdict equivalent needs a margin.
    """

    def read() -> RunComparison:
        pager, comparison = Pager(request.scope["path"], query), compare_stored(query)
        changes = [*comparison.changes, *comparison.flaky_changes]
        return RunComparison.of(comparison, *pager.page(changes, lambda change: [change.case]))

    return await _answer(request, query, read)


@router.get("/rollouts", response_model=RolloutList, openapi_extra=_READ)
async def list_rollouts(request: CheckedRequest, query: Annotated[PageQuery, Query()]) -> Response:
    """List the canaries, shadows and watches, newest first. This makes no new check of them."""

    def read() -> RolloutList:
        pager = Pager(request.scope["path"], query)
        found, cursor = pager.page(use(Rollouts).statuses(), lambda each: [-each.rollout.started_ns, each.rollout.id])
        return RolloutList(rollouts=list(map(RolloutItem.of, found)), next_cursor=cursor)

    return await _answer(request, query, read)


@router.get("/rollouts/{id:path}", response_model=RolloutDetail, openapi_extra=_READ)
async def get_rollout(request: CheckedRequest, id: str, query: Annotated[StrictArguments, Query()]) -> Response:
    """Read a rollout by its id. The name of a prompt, or of a watched agent, stands for its latest rollout."""
    return await _answer(request, query, lambda: RolloutDetail.of_status(use(Rollouts).status(id)))


@router.get("/problems", response_model=ProblemList, openapi_extra=_READ)
async def list_problems(request: CheckedRequest, query: Annotated[ProblemListQuery, Query()]) -> Response:
    """List what goes wrong in production tasks, or in evaluations if there are none, in order of the problems' ids.

    To read a problem's tasks, pass its id as `problem` to /v1/traces or /v1/cost.
    """

    def read() -> ProblemList:
        pager = Pager(request.scope["path"], query)
        wanted = pager.with_fixed_period(query).to_filter()
        report = use(Problems).find(ProblemQuery(wanted, query.bad(), sys.maxsize, query.include_closed))
        if not report.tasks:
            check_run_exists(wanted)
        problems, cursor = pager.page(report.problems, lambda problem: [problem.id])
        notes, items = [scope_sentence(report), *caveats(report)], list(map(ProblemItem.of, problems))
        return ProblemList(tasks=report.tasks, notes=notes, problems=items, next_cursor=cursor)

    return await _answer(request, query, read)


async def _answer(request: CheckedRequest, query: BaseModel, read: Callable[[], BaseModel]) -> Response:
    """Call `read` on a thread of the "reports" pool, and return its result as a JSON response.

    Before that, raise CheckreinError if a query parameter is empty, or if a parameter that takes one value is given
    more than once. Otherwise the empty or extra value would be silently ignored.
    """
    for name in request.query_params:
        values = request.query_params.getlist(name)
        if not all(values):
            raise CheckreinError(f"{name}: it is empty. Give a value, or leave the parameter out.")
        if len(values) > 1 and not isinstance(getattr(query, name), list):
            raise CheckreinError(f"{name}: it is given {len(values)} times, and takes one value.")
    return await request.call(lambda: json_response(read()), "reports")


def _group_order(group: CostGroup) -> list[Any]:
    """Return the sort key of one group in a cost report.

    Groups are sorted by the values that they were grouped by, such as the model's name. A missing value sorts last.
    """
    return [[value is None, value or ""] for value in key_values(group)]
