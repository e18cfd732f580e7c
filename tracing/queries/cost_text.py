"""Sentences and CSV for cost reports, shared by the terminal and the dashboard."""

import dataclasses

from ...core.display import dollars, plural
from ...core.spreadsheet import to_csv
from ..cost.prices import format_cost
from ..cost.rates import INEXACT, SIMULATED, lacks_rate
from ..traces.trace import Trace
from .records import CostGroup, CostReport, InexactCalls, PerTask, Saving, ScoreBound, Spend, UnpricedModel, WhatIf

FIRST_TRACE = (
    "There are no traces yet. Run an Agent, wrap your own agent in `with tracing.task(...)`, "
    "load a file with `checkrein import FILE`, or try `checkrein demo`."
)
_SOURCES = {
    "billed": "the provider's bill",
    "user": "your own prices",
    "recorded": "the cost that the sender recorded",
    "list": "list prices",
    SIMULATED: "a simulated price",
}
_SAVING_PHRASES = {
    "cache": "The cache answered {}",
    "routing": "Routes sent {} to another model",
    "cascade": "The cascade gave {} to its cheap model",
}


def no_tasks_sentence(traces: int) -> str:
    return (
        f"There are no tasks yet, only {plural(traces, 'trace')} with no agent, model or tool span, which "
        "`checkrein traces --all` lists. Wrap your agent in `with tracing.task(...)`, or switch on its instrumentation."
    )


def format_spend(spend: Spend) -> str:
    """Format `spend.cost_usd` in dollars, noting any calls that are unpriced, estimated, simulated or inexact."""
    estimated, simulated = spend.estimated_calls > 0, SIMULATED in spend.sources
    return format_cost(spend.cost_usd, spend.unpriced_calls, estimated, simulated, spend.inexact_calls > 0)


def format_trace_cost(trace: Trace) -> str:
    """Format a trace's cost with its caveats."""
    calls = trace.model_calls
    estimated, simulated = any(c.usage.estimated for c in calls), any(c.cost_source == SIMULATED for c in calls)
    return format_cost(trace.priced_usd, trace.unpriced_calls, estimated, simulated, trace.inexact_calls > 0)


def per_task_sentences(figures: PerTask, success: ScoreBound | None, simulated: bool) -> list[str]:
    if not figures.tasks:
        return ["Per task: unknown, since each has an unpriced call."] if figures.unpriced_tasks else []
    caveats = [INEXACT] * (figures.inexact_tasks > 0) + [SIMULATED] * simulated
    suffix = f" ({', '.join(caveats)})" if caveats else ""
    spread = f"mean {dollars(figures.mean_usd)}, median {dollars(figures.median_usd)}, p95 {dollars(figures.p95_usd)}"
    left_out = f", leaving out {figures.unpriced_tasks:,} with unpriced calls" if figures.unpriced_tasks else ""
    outcome = f"{figures.successes:,} of {figures.decided_tasks:,} " + (f"have {success}" if success else "completed")
    if undecided := figures.tasks - figures.decided_tasks:
        outcome += f", leaving out {undecided:,} " + ("without that score" if success else "unfinished")
    each = "unknown" if figures.per_success_usd is None else dollars(figures.per_success_usd)
    return [
        f"Per task{suffix}: {spread}, over {plural(figures.tasks, 'task')}{left_out}.",
        f"Per successful task{suffix}: {each}; {outcome}.",
    ]


def cost_notes(report: CostReport) -> list[str]:
    """Return the sentences that explain where a report's total comes from, and what it may miss."""
    total, notes = report.total, []
    if report.outdated_spans:
        notes.append(outdated_sentence(report.outdated_spans))
    if saved := total.cache_savings_usd:
        more = f"Prompt caching cost {dollars(-saved)} more than it saved: too few cached tokens were reused."
        notes.append(f"Prompt caching saved {dollars(saved)}." if saved > 0 else more)
    if sources := [_SOURCES[source] for source in total.sources if source != INEXACT]:
        notes.append(f"Costs come from {' and '.join(sources)}.")
    if total.inexact_calls:
        notes.append(f"The cost of {plural(total.inexact_calls, 'call')} is inexact, so the bill may differ.")
    if total.estimated_calls:
        notes.append(f"The tokens of {plural(total.estimated_calls, 'call')} are estimated: the provider gave none.")
    if total.failed_calls:
        notes.append(f"{plural(total.failed_calls, 'call')} failed with no usage, and added nothing.")
    if report.truncated_spans:
        notes.append(
            f"The sender truncated {plural(report.truncated_spans, 'span')}, so usage may be missing. "
            "Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT where the agent runs."
        )
    return notes


def outdated_sentence(spans: int) -> str:
    return (
        f"Figures may change: {plural(spans, 'span')} from an earlier version of checkrein not yet updated. "
        "The update runs in the background. Run `checkrein compact` to finish it now."
    )


def saving_sentence(saving: Saving) -> str:
    did, saved = _SAVING_PHRASES[saving.way].format(plural(saving.calls, "call")), saving.saved_usd
    if saving.rejected_calls:
        did += f", and {saving.rejected_calls:,} failed the check"
    if saved is None:
        return f"{did}. What that saved is unknown, for lack of a price."
    outcome = f"saved {dollars(saved)}" if saved >= 0 else f"cost {dollars(-saved)} more"
    about = "That" if saving.way == "cache" else "For the same tokens, that"
    left_out = f", leaving out {plural(saving.unpriced_calls, 'unpriced call')}" if saving.unpriced_calls else ""
    return f"{did}. {about} {outcome}{f' ({INEXACT})' * (saving.inexact_calls > 0)}{left_out}."


def what_if_sentence(other: WhatIf) -> str:
    amount, missing = "unknown" if other.cost_usd is None else dollars(other.cost_usd), other.calls_without_usage
    without = f", leaving out {plural(missing, 'call')} with no usage" if missing else ""
    return f"On {other.model}: {amount}{f' ({INEXACT})' * (other.inexact_calls > 0)}{without}."


def unpriced_sentence(unpriced: UnpricedModel) -> str:
    sentence = f"Unpriced: {plural(unpriced.calls, 'call')} of {unpriced.model or 'a model with no name'}."
    if unpriced.calls_without_usage:
        sentence += f" Of those, {unpriced.calls_without_usage:,} had no input token count, so no price can apply."
    if unpriced.price_lines:
        sentence += " Paste this into checkrein.toml, fill in the prices and remove each #:"
    return sentence


def inexact_sentence(inexact: InexactCalls) -> str:
    calls = f"{plural(inexact.calls, 'call')} of {inexact.model or 'a model with no name'}"
    cost = "unpriced" if inexact.cost_usd is None else f"counted as {dollars(inexact.cost_usd)}"
    sentence = f"Inexact: {calls}, {cost}. In doubt: {', '.join(inexact.reasons)}."
    if any(map(lacks_rate, inexact.reasons)):
        sentence += " Add the missing rate to the model's price in checkrein.toml."
    return sentence


def key_values(group: CostGroup) -> list[str | None]:
    """Return the values that identify a row of a cost report, such as its model and its day, always as a list."""
    return group.key if isinstance(group.key, list) else [group.key]


def cost_csv(report: CostReport, keys: list[str]) -> str:
    """Return a report as CSV. There is no row for the total, so a column can be summed. An unknown value is empty."""
    columns = [field.name for field in dataclasses.fields(Spend)] + (["what_if_usd"] if report.what_if else [])
    rows = []
    for group in report.groups:
        cells = vars(group) | {"sources": " ".join(group.sources)}
        rows.append([*key_values(group), *(cells[column] for column in columns)])
    return to_csv([*keys, *columns], rows)
