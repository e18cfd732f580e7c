"""Checks of a person's decision: that its question is still open, and that it is an answer to it."""

from ...core.errors import CheckreinError, ConflictError
from ...core.jsontext import parse_or_keep
from ..models.base import ToolSpec
from ..toolbox.schema_tool import SchemaTool
from ..toolbox.tools import BadArgumentsError, ToolOptions
from .records import TIME_LIMIT, HumanDecision, Question, TaskRecord


def open_question(record: TaskRecord, call: str | None) -> Question:
    """Return the open question that `call` names by its id or its path, or else the only one."""
    waiting, decided = (
        [each for each in questions if call in (None, each.id, each.path)]
        for questions in (record.waiting, record.decided)
    )
    if len(waiting) == 1:
        return waiting[0]
    short = record.trace_id[:12]
    if decided and not waiting:
        raise ConflictError(f"{_latest_decision(decided)} Nothing was changed in the task {short}.")
    if call and "@" in call:
        raise ConflictError(f"That question of the task {short} is no longer open, so nothing was changed.")
    if not record.waiting:
        raise ConflictError(f"The task {short} waits for no decision.")
    choices = "; ".join(f"--call {each.path} for {each.tool} {each.arguments}" for each in record.waiting)
    raise CheckreinError(f"Say which call of the task {short} you mean: {choices}.")


def check_answer(question: Question, decision: HumanDecision, again: bool) -> None:
    if question.kind == "approval" and (again or decision.result is not None):
        raise CheckreinError(f"{question.tool} has not run yet, so --result and --again do not apply. Leave them out.")
    if (
        question.kind == "outcome"
        and decision.approved
        and (decision.arguments or again == (decision.result is not None))
    ):
        raise CheckreinError(
            f"{question.tool} {question.arguments} may or may not have taken effect. Find out, and then give "
            "only --result TEXT if it did, or only --again if it did not."
        )
    if decision.arguments is not None:
        _check_edit(question, decision.arguments)


def _check_edit(question: Question, arguments: str) -> None:
    """The tool's code is not here, so its schema stands in for it."""
    if not isinstance(parse_or_keep(arguments), dict):
        raise CheckreinError(f"The arguments must be a JSON object, as the model's are: {question.arguments}")
    spec = ToolSpec(question.tool, "", question.parameters)
    try:
        SchemaTool(dict, ToolOptions(), spec).bind(arguments)
    except BadArgumentsError as error:
        raise CheckreinError(f"{question.tool} cannot take these arguments, so it still waits: {error}.") from error


def _latest_decision(questions: list[Question]) -> str:
    answers = [(each.decision, each) for each in questions if each.decision]
    decision, question = max(answers, key=lambda answer: answer[0].time_ns)
    call = f"{question.tool} {decision.arguments or question.arguments}"
    if decision.by == TIME_LIMIT:
        return f"{call} was rejected, because its time ran out."
    return f"{decision.by} has already {'approved' if decision.approved else 'rejected'} {call}."
