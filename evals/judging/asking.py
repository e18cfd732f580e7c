"""The judge: an agent with no tools, whose answer must be a verdict."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel

from ...core.errors import CheckreinError
from ...core.jsontext import to_json
from ...core.workspace import current_workspace
from ...harness.agent import Agent
from ...harness.models import Model
from ...harness.prompts import Prompt
from ...harness.prompts.choosing import PromptRef
from ...harness.prompts.judging import grade_type, grading_prompt, judging_prompt
from ...harness.prompts.rubric import rubric_named
from ...harness.result import Result
from .exchange import JudgedAnswer, JudgedRequest, judge_input

TIME_LIMIT_SECONDS = 180  # of one call
NO_VERDICT = "The judge gave no verdict. "

Winner = Literal["baseline", "candidate", "tie"]
WINNERS: dict[int, Winner] = {-1: "baseline", 0: "tie", 1: "candidate"}  # by the candidate's gain

_CHOOSE = """There are two answers, A and B. Give no grades: say which one meets the rubric better. Their order means \
nothing. Reply with only a JSON object. Give "reason" first, in one to three sentences, and then "better", which is \
"A", "B" or "tie"."""


class Choice(BaseModel):
    reason: str
    better: Literal["A", "B", "tie"]


@dataclass(frozen=True)
class PairVerdict:
    """`orders` and `reasons` are with the baseline shown first, and then with the candidate shown first."""

    orders: tuple[Winner | None, Winner | None]  # None is missing
    reasons: tuple[str, str] = ("", "")
    cost_usd: float | None = None
    asked: bool = True  # False where a rule left the judge nothing to decide

    @classmethod
    def by_rule(cls, winner: Winner, reason: str) -> "PairVerdict":
        return cls((winner, winner), (reason, reason), 0.0, asked=False)

    @property
    def winner(self) -> Winner | None:
        """A side wins only by winning in both orders. If either order has no verdict, nor has the pair."""
        first, second = self.orders
        return None if first is None or second is None else first if first == second else "tie"

    @property
    def gain(self) -> int | None:
        """1 if the candidate wins, -1 if it loses, and 0 for a tie."""
        return gain_of(self.winner)


def gain_of(winner: Winner | None) -> int | None:
    return next((gain for gain, name in WINNERS.items() if name == winner), None)


class Judge:
    """Its model is the first of: the one given, the rubric's, and the one in the settings. Parameters add up so too.

    Its tasks take their purpose from the caller, who makes them within `observe("judge")`.
    """

    def __init__(
        self, rubric: PromptRef, model: str | Model | None = None, params: Mapping[str, Any] | None = None
    ) -> None:
        settings = current_workspace().settings.judge
        self.rubric = rubric_named(rubric)
        own = self.rubric.prompt
        if (chosen := model or own.model or settings.model) is None:
            raise CheckreinError(
                f"The judge of {self.rubric.name} has no model. Name one in checkrein.toml:\n"
                '[judge]\nmodel = "openai:gpt-4o-mini"\nor in CHECKREIN_JUDGE__MODEL, or in the rubric\'s front matter.'
            )
        grading = grading_prompt(self.rubric, {**settings.params, **own.params, **(params or {})})

        def agent(prompt: Prompt, output: type[BaseModel]) -> Agent:
            return Agent(
                "judge", prompt=prompt, model=chosen, output=output, max_step_seconds=TIME_LIMIT_SECONDS, durable=False
            )

        self._grader = agent(grading, grade_type(*self.rubric.scale))
        self._chooser = agent(judging_prompt(self.rubric, _CHOOSE, grading.params), Choice)
        self._grader.check()
        self.model = self._grader.models_for(grading)[0]
        self.identity = f"{self.model.provider}:{self.model.name} {to_json(grading.params)}"

    async def grade(
        self, question: JudgedRequest, answer: JudgedAnswer, **labels: Any
    ) -> tuple[int | None, str, Result]:
        """The grade or None, the reason, and the judge's task. `labels` are the task's `user` and `metadata`."""
        shown = answer if self.rubric.reads_instructions else answer.without_instructions()
        result = await self._grader.arun(judge_input(question, {"": shown}), **labels)
        return result.output.grade if result.status == "completed" else None, _reason(result), result

    async def choose(
        self, question: JudgedRequest, baseline: JudgedAnswer, candidate: JudgedAnswer, **labels: Any
    ) -> PairVerdict:
        answers = {"baseline": baseline.without_instructions(), "candidate": candidate.without_instructions()}
        if answers["baseline"] == answers["candidate"]:
            return PairVerdict.by_rule("tie", "The answers and their steps are the same.")

        async def ask(first: Winner, second: Winner) -> tuple[Winner | None, Result]:
            shown = judge_input(question, {"_A": answers[first], "_B": answers[second]})
            result = await self._chooser.arun(shown, **labels)
            slots: dict[str, Winner] = {"A": first, "B": second, "tie": "tie"}
            return slots[result.output.better] if result.status == "completed" else None, result

        (one, first), (other, second) = await asyncio.gather(ask("baseline", "candidate"), ask("candidate", "baseline"))
        cost = None if first.cost_usd is None or second.cost_usd is None else first.cost_usd + second.cost_usd
        return PairVerdict((one, other), (_reason(first), _reason(second)), cost)


def _reason(result: Result) -> str:
    return str(result.output.reason) if result.status == "completed" else f"{NO_VERDICT}{result.reason}"
