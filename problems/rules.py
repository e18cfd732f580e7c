"""The rules that find faults in one task, such as an error, a loop or an empty answer. They need no score or model."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from ..tracing.queries import TaskDetails, TaskFailure, ToolUse
from .error_text import cause_of, error_in, may_hold_error
from .features import Feature

SAME_RESULT_CALLS = 3  # this many calls with the same arguments and the same result are a loop
SAME_ARGUMENT_CALLS = 5  # so are this many with the same arguments, whatever they return

_LIMIT_ERROR = re.compile(r"GraphRecursion|MaxTurns|MaxSteps|MaxIterations|UsageLimit|LlmCallsLimit|BudgetExceeded")
_CUT_OFF = frozenset({"length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"})
_FILTERED = frozenset({"content_filter", "content", "refusal", "safety", "guardrail_intervened", "content_filtered"})
_DECLINES = re.compile(
    r"""\b(?:I|we)(?:'m|'re|\ am|\ are|\ was|\ were)?\ (?:really\ |currently\ |unfortunately\ )?(?:
        (?:can't|cannot|can\ not|couldn't|could\ not|won't|unable\ to|not\ able\ to|wasn't\ able\ to)
        \ (?:help|assist|answer|provide|find|access|do\ that|discuss|comply|tell)
        | (?:don't|do\ not)\ (?:know|understand|have\ (?:access|(?:\w+\ ){0,2}information|the\ ability))
        | have\ no\ (?:access|information|idea|way)
        | not\ sure
        | can\ only\ (?:help|assist|answer)
    )""",
    re.IGNORECASE | re.VERBOSE,
)
# A refusal counts only within this many characters of the start of an answer. A later one is usually a caveat to a real
# answer.
_DECLINE_WITHIN = 160


def agent_name(task: TaskDetails) -> str:
    return task.labels.get("agent", "The agent")


def faults(task: TaskDetails) -> set[Feature]:
    """Return what went wrong in a task, such as errors, loops or an empty answer.

    An unusually high cost is not detected here, because that takes a comparison with the other tasks.
    """
    return {*_errors(task), *_errors_in_results(task), *_loops(task), *_answer_faults(task)}


def has_cause(task: TaskDetails, found: set[Feature]) -> bool:
    """Return whether the task had an error or a loop that could explain a poor answer.

    `found` is the result of `faults(task)`. Reaching a limit does not count as an error here. A failed model call does
    not count either if the task still completed, as it may after a retry.
    """
    if any(feature.kind in ("result_error", "loop") for feature in found):
        return True
    errors = (failure for failure in task.failures if not _is_limit(task, failure))
    return any(failure.call != "model" or task.status != "completed" for failure in errors)


def _errors(task: TaskDetails) -> Iterator[Feature]:
    for failure in task.failures:
        cause = cause_of(failure.message or "")
        is_named = failure.kind not in ("error", "stopped") and not cause.startswith(failure.kind)
        cause = f"{failure.kind}: {cause}".removesuffix(": ") if is_named else cause
        if _is_limit(task, failure):
            yield Feature("limit", agent_name(task), cause)
        else:
            yield Feature("error", failure.step if failure.call else _step_name(failure.step), cause)


def _step_name(step: str) -> str:
    return cause_of(step.removeprefix("invoke_agent "))  # the name of an HTTP request's span may hold an id


def _is_limit(task: TaskDetails, failure: TaskFailure) -> bool:
    return (task.status == "stopped" and not failure.call) or _LIMIT_ERROR.search(failure.kind) is not None


def _errors_in_results(task: TaskDetails) -> Iterator[Feature]:
    for call in task.tools:
        if (
            not call.has_failed
            and may_hold_error(call.recorded_result)
            and (error := error_in(call.result)) is not None
        ):
            yield Feature("result_error", call.name, cause_of(error))


def _loops(task: TaskDetails) -> Iterator[Feature]:
    if len(task.tools) >= SAME_RESULT_CALLS:
        for name, count in Counter(call.name for call in task.tools).items():
            if count >= SAME_RESULT_CALLS and _is_loop([call for call in task.tools if call.name == name]):
                yield Feature("loop", name)


def _is_loop(calls: list[ToolUse]) -> bool:
    """Return whether these calls of one tool repeat the same arguments often enough to be a loop.

    Calls whose arguments were not recorded are ignored.
    """
    by_arguments = defaultdict(list)
    for call in calls:
        if (arguments := call.arguments) is not None:
            by_arguments[arguments].append(call)
    return any(
        len(same) >= SAME_ARGUMENT_CALLS
        or max(Counter(str(call.result) for call in same).values()) >= SAME_RESULT_CALLS
        for same in by_arguments.values()
        if len(same) >= SAME_RESULT_CALLS
    )


def _answer_faults(task: TaskDetails) -> Iterator[Feature]:
    reason, answer = (task.finish_reason or "").lower(), task.answer
    if reason in _CUT_OFF:
        yield Feature("cut_off", agent_name(task))
    elif reason in _FILTERED or _DECLINES.search((answer or "")[:_DECLINE_WITHIN].replace("\u2019", "'")):
        yield Feature("refused", agent_name(task))
    elif answer is not None and not answer.strip() and task.input and task.status == "completed":
        yield Feature("empty", agent_name(task))
