"""The judge as a scorer, and as a function of two answers."""

from collections.abc import Mapping
from typing import Any

from ...core.errors import CheckreinError
from ...core.threads import run_sync
from ...harness.models import Model
from ...harness.prompts.choosing import PromptRef
from ...tracing.observing import observe
from ...tracing.trace import Trace
from ..dataset import Case, digest
from ..scorers.base import Scorer
from .asking import Judge, PairVerdict
from .exchange import JudgedAnswer, JudgedRequest, reference


def judge(rubric: PromptRef, *, model: str | Model | None = None, params: Mapping[str, Any] | None = None) -> Scorer:
    """A scorer that has a model grade each trial by a rubric. A conversation is graded once, as a whole."""
    asked = Judge(rubric, model, params)

    async def grade(input: Any, output: Any, case: Case, trace: Trace | None = None) -> tuple[int | None, str]:
        if input is None and output is None:
            return None, "The trial holds no text to judge."
        question = JudgedRequest.of(
            input, reference(case.expected, [turn.expected for turn in case.turns]), case.variables
        )
        value, reason, _ = await asked.grade(question, JudgedAnswer.of(output, trace), user=case.user)
        return value, reason

    own = asked.rubric
    content = digest([own.criteria, own.scale, own.prompt.examples])
    return Scorer(own.name, grade, own.scale, source="judge", setting=asked.identity, version=content)


def judge_pair(
    baseline: Any,
    candidate: Any,
    *,
    input: Any = None,
    expected: Any = None,
    rubric: PromptRef = "helpfulness",
    model: str | Model | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> PairVerdict:
    """Which of two answers to one input is better, asked in both orders. Each is an output, or a `Trace`.

    A trace gives the input too, and its tool calls. `metadata` goes on the judge's own traces.
    A judge that fails gives a verdict whose `winner` is None. Only a mistake in the set-up raises.
    """
    sides = (baseline, candidate)
    if input is None and (input := next((s.input for s in sides if isinstance(s, Trace)), None)) is None:
        raise CheckreinError("The judge needs the request that the two answers are to. Pass it as `input`.")
    first, second = (
        JudgedAnswer.of(side.output, side) if isinstance(side, Trace) else JudgedAnswer.of(side) for side in sides
    )
    with observe("judge", source=next((side.trace_id for side in sides if isinstance(side, Trace)), None)):
        return run_sync(
            Judge(rubric, model).choose(JudgedRequest.of(input, expected), first, second, metadata=metadata)
        )
