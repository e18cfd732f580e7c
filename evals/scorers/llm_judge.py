"""What is judged, as the text that a judge or a person reads. It names no version and no model."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic import BaseModel

from ...core.concurrency import run_sync
from ...core.errors import CheckreinError
from ...core.jsontext import to_json, to_text
from ...core.messages import message_text, tool_calls
from ...core.workspace import current_workspace
from ...harness.agent import Agent
from ...harness.models import Model
from ...harness.task import Result
from ...tracing.sdk.observation import observe
from ...tracing.store.service import find_trace
from ...tracing.traces.conversation import ConversationTurn, has_side_purpose, turns
from ...tracing.traces.trace import Trace
from ...versions import Prompt
from ...versions.lookup import PromptRef
from ...versions.rubrics import grade_type, grading_prompt, judging_prompt, load_rubric, wrap_in_tags
from ..datasets.dataset import Case, digest
from ..runs.trial import Trial
from .base import Scorer


@dataclass(frozen=True)
class JudgedAnswer:
    text: str
    steps: str = ""  # the messages, tool calls and tool results that led to it
    instructions: str = ""  # the system prompt

    @classmethod
    def of(cls, output: Any, trace: Trace | None = None) -> "JudgedAnswer":
        text = text_of(output)
        if trace is None:
            return cls(text)
        told = [turn for turn in turns(trace) if turn.message["role"] == "user" or not _is_aside(turn, trace)]
        system = [turn for turn in told if turn.message["role"] in ("system", "developer")]
        lines = [line for turn in told if turn not in system for line in _lines(turn)]
        if lines[-1:] == [f"assistant: {text}"]:
            lines.pop()
        if lines == [f"user: {text_of(trace.input)}"]:
            lines.pop()
        return cls(text, "\n".join(lines), "\n\n".join(message_text(turn.message) for turn in system))

    @classmethod
    def of_trial(cls, trial: Trial) -> "JudgedAnswer":
        return cls.of(trial.output, find_trace(trial.trace_id))

    def without_instructions(self) -> "JudgedAnswer":
        return replace(self, instructions="")


@dataclass(frozen=True)
class JudgedRequest:
    request: str
    reference: str = ""
    context: str = ""  # the case's variables

    @classmethod
    def of(cls, input: Any, expected: Any = None, variables: dict[str, Any] | None = None) -> "JudgedRequest":
        return cls(text_of(input), text_of(expected), text_of(variables or None))

    @classmethod
    def of_trial(cls, trial: Trial) -> "JudgedRequest":
        return cls.of(trial.input, reference(trial.expected, [t["expected"] for t in trial.turns]), trial.variables)


def reference(expected: Any, of_turns: list[Any]) -> Any:
    """What a case expects, or a conversation at each of its turns."""
    return of_turns if any(each is not None for each in of_turns) else expected


def text_of(value: Any) -> str:
    return "" if value is None else to_text(value)


def judge_input(question: JudgedRequest, answers: dict[str, JudgedAnswer]) -> str:
    """`answers` go by the endings of their tags."""
    parts = {name: text for name, text in vars(question).items() if text}
    for ending, answer in answers.items():
        before = {f"instructions{ending}": answer.instructions, f"steps{ending}": answer.steps}
        parts |= {name: text for name, text in before.items() if text} | {f"answer{ending}": answer.text}
    return wrap_in_tags(parts)


def _is_aside(turn: ConversationTurn, trace: Trace) -> bool:
    return turn.span is not None and has_side_purpose(turn.span, trace)


def _lines(turn: ConversationTurn) -> list[str]:
    role, text = "harness" if turn.inserted else turn.message["role"], message_text(turn.message)
    if role == "tool" and turn.span:
        return [f"tool {turn.span.name}({text_of(turn.span.arguments)}) gave: {text or turn.span.error or ''}"]
    calls = [f"assistant asks for tool {call.name}({call.arguments})" for call in tool_calls(turn.message)]
    return [f"{role}{' (a draft)' if turn.branch else ''}: {text}"] * bool(text) + calls


# JOINED: The judge: an agent with no tools, whose answer must be a verdict.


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
        self.rubric = load_rubric(rubric)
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


# JOINED: The judge as a scorer, and as a function of two answers.


def judge(rubric: PromptRef, *, model: str | Model | None = None, params: Mapping[str, Any] | None = None) -> Scorer:
    """A scorer that has a model grade each trial by a rubric. A conversation is graded once, as a whole."""
    asked = Judge(rubric, model, params)

    async def grade(input: Any, output: Any, case: Case, trace: Trace | None = None) -> tuple[int | None, str]:
        if input is None and output is None:
            return None, "The trial has no text to judge."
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
        raise CheckreinError("The judge needs the request that the two answers respond to. Pass it as `input`.")
    first, second = (
        JudgedAnswer.of(side.output, side) if isinstance(side, Trace) else JudgedAnswer.of(side) for side in sides
    )
    with observe("judge", source=next((side.trace_id for side in sides if isinstance(side, Trace)), None)):
        return run_sync(
            Judge(rubric, model).choose(JudgedRequest.of(input, expected), first, second, metadata=metadata)
        )
