"""Code that the read API and the MCP tools share to read stored data. Each of the two formats the results itself."""

from typing import Any

from ..core.backend import use
from ..evals.comparisons.comparison import Comparison, compare_each
from ..evals.runs.run import stored_runs
from ..evals.runs.run_log import RunLog, success_threshold
from ..tracing.queries import cost_text
from ..tracing.queries.records import CostQuery, CostReport, Filter
from ..tracing.store import Store
from ..tracing.traces.trace import TraceSpan
from .selection import PairArguments


def cost_with_notes(wanted: Filter, keys: list[str]) -> tuple[CostReport, list[str]]:
    """Return the cost report of the calls that match `wanted`, grouped by `keys`, and sentences that explain it."""
    success = success_threshold(wanted.run)
    report = use(Store).cost(CostQuery(keys, wanted, True, success))
    notes = cost_text.cost_notes(report)
    if report.per_task:
        notes += cost_text.per_task_sentences(report.per_task, success, "simulated" in report.total.sources)
    notes += [*map(cost_text.saving_sentence, report.savings), *map(cost_text.inexact_sentence, report.inexact)]
    return report, notes


def whole_cost(priced_usd: float | None, unpriced: int) -> float | None:
    """Return `priced_usd` as the total cost, or None if `unpriced`, the number of items with no known cost, is not 0.

    `priced_usd` is the sum of the known costs. Returning None keeps a partial sum from being mistaken for the total.
    """
    return None if unpriced else priced_usd


def compare_stored(arguments: PairArguments) -> Comparison:
    """Compare two runs of the workspace. A run's name is never treated as a path, so a caller cannot read a file."""
    baseline, candidate = stored_runs([arguments.baseline, arguments.candidate])
    [comparison] = compare_each(baseline, [candidate], arguments.margin, arguments.score)
    return comparison


def span_content(span: TraceSpan, all_messages: bool) -> dict[str, Any]:
    """Return a dict with a span's "input" and "output". For a retrieval, the keys are "input" and "documents".

    The input is a model call's messages, a tool call's arguments, a retrieval's query, or any other span's plain input.
    If `all_messages` is false, a model call's input is only the last message that the model was sent.
    """
    if span.call == "model":
        sent = span.input_messages if all_messages else span.input_messages[-1:]
        return {"input": sent or span.input, "output": span.output_message or span.output}
    if span.documents is not None:
        return {"input": span.query, "documents": span.documents}
    if span.call:
        return {"input": span.arguments, "output": span.result}
    return {"input": span.input, "output": span.output}


def check_run_exists(wanted: Filter) -> None:
    """Raise NotFoundError if `wanted` names a run that does not exist.

    Call this only when no task matches, because the traces of a deleted run can still be read.
    """
    if wanted.run is not None:
        use(RunLog).load(wanted.run)
