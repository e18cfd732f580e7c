"""The LLM judge: a model that grades one answer by a rubric, or chooses the better of two.

`judge` wraps it as a scorer, and `judge_pair` as a function of two answers. The text that the judge reads names no
version and no model. `evals.judges` applies the judge to whole runs and to production traffic.
"""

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
from ...versions.rubrics import Rubric, grade_type, grading_prompt, judging_prompt, load_rubric, wrap_in_tags
from ..datasets.dataset import Case, digest
from ..runs.trial import Trial
from .base import Scorer

TIME_LIMIT_SECONDS = 180  # per call
NO_VERDICT = "The judge gave no verdict. "  # the prefix of a stored reason, which is matched against this text
NO_DOCUMENTS = "The trace has no retrieval with the text of its documents, so there is nothing to judge."
Winner = Literal["baseline", "candidate", "tie"]
WINNERS: dict[int, Winner] = {-1: "baseline", 0: "tie", 1: "candidate"}  # by the candidate's gain
_CHOOSE = """There are two answers, A and B. Give no grades: say which one meets the rubric better. Their order means \
nothing. Reply with only a JSON object. Give "reason" first, in one to three sentences, and then "better", which is \
"A", "B" or "tie"."""


@dataclass(frozen=True)
class JudgedRequest:
    """The request that was answered and its reference answer, as the text that a judge or a person reads."""

    request: str
    reference: str = ""
    context: str = ""  # the case's variables

    @classmethod
    def of(cls, input: Any, expected: Any = None, variables: dict[str, Any] | None = None) -> "JudgedRequest":
        return cls(text_of(input), text_of(expected), text_of(variables or None))

    @classmethod
    def of_trial(cls, trial: Trial) -> "JudgedRequest":
        """Build what the judge is shown as the request of `trial`.

        With a simulated user, the case's goal replaces the input. The user's messages differ between versions, but the
        goal is the same.
        """
        asked = f"The user's goal in this conversation: {trial.goal}" if trial.goal else trial.input
        return cls.of(asked, reference(trial.expected, [t["expected"] for t in trial.turns]), trial.variables)


@dataclass(frozen=True)
class JudgedAnswer:
    """An answer, as the text that a judge or a person reads."""

    text: str
    steps: str = ""  # the messages, tool calls and tool results that led to it
    instructions: str = ""  # the system prompt
    documents: str | None = None  # what the task retrieved, or None if that is unknown

    @classmethod
    def of(cls, output: Any, trace: Trace | None = None) -> "JudgedAnswer":
        """Build the text that a judge reads from an agent's `output`.

        If `trace` is given, also include the system prompt, and the messages and tool calls that led to the output.
        """
        text = text_of(output)
        if trace is None:
            return cls(text)
        visible = [turn for turn in turns(trace) if turn.message["role"] == "user" or not _is_side_call(turn, trace)]
        system = [turn for turn in visible if turn.message["role"] in ("system", "developer")]
        lines = [line for turn in visible if turn not in system for line in _lines(turn)]
        if lines[-1:] == [f"assistant: {text}"]:
            lines.pop()
        if lines == [f"user: {text_of(trace.input)}"]:
            lines.pop()
        instructions = "\n\n".join(message_text(turn.message) for turn in system)
        return cls(text, "\n".join(lines), instructions, _documents_text(trace))

    @classmethod
    def of_trial(cls, trial: Trial) -> "JudgedAnswer":
        return cls.of(trial.output, find_trace(trial.trace_id)).with_conversation(trial)

    def with_conversation(self, trial: Trial) -> "JudgedAnswer":
        """Return a copy whose `steps` begin with the trial's conversation, so that the judge sees every turn.

        Nothing is added if `steps` already holds the whole conversation. Turns can be absent from `steps` because it is
        built from the recorded model calls, and a target may reword the user's messages or record no calls.
        """
        said = [
            f"{role}: {text_of(turn[key])}"
            for turn in trial.turns
            for role, key in (("user", "input"), ("assistant", "output"))
        ][:-1]
        if (len(said) < 2 and not trial.goal) or all(line in self.steps for line in said):
            return self
        calls = f"\n\nWhat the assistant's model and tools saw and did:\n{self.steps}"
        has_calls = self.steps not in ("", *said)
        return replace(self, steps="\n".join(said) + calls * has_calls)

    def shown_for(self, rubric: Rubric | None, *, in_pair: bool = False) -> "JudgedAnswer":
        """Return a copy with only what the judge should see for `rubric`.

        If the rubric grades retrieved documents, the judge sees only those documents. Otherwise it sees the answer and
        its steps. It also sees the agent's instructions if the rubric asks for them, except when `in_pair` says that
        two answers are being compared.
        """
        if rubric and rubric.grades_documents:
            return JudgedAnswer(self.documents or "")
        reads_instructions = rubric and rubric.reads_instructions and not in_pair
        return JudgedAnswer(self.text, self.steps, self.instructions if reads_instructions else "")


# The title and fields are sent to the model as its output schema. A docstring would be sent too.
class _PairChoice(BaseModel, title="Choice"):
    reason: str
    better: Literal["A", "B", "tie"]


@dataclass(frozen=True)
class PairVerdict:
    """A judge's verdict on two answers, asked in both orders to cancel position bias.

    Attributes:
        winner: "baseline" or "candidate" if that answer won in both orders, else "tie". None if either order has no
            verdict.
        orders: The winner with the baseline shown first, and the winner with the candidate shown first. None marks a
            call that failed.
        reasons: The judge's reason for each order.
        cost_usd: The cost of both calls in dollars, or None if unknown.
        asked: False if a rule decided without a model call, such as for identical answers.
    """

    orders: tuple[Winner | None, Winner | None]
    reasons: tuple[str, str] = ("", "")
    cost_usd: float | None = None
    asked: bool = True

    @classmethod
    def by_rule(cls, winner: Winner, reason: str) -> "PairVerdict":
        """Return a verdict that was decided without asking the judge."""
        return cls((winner, winner), (reason, reason), 0.0, asked=False)

    @property
    def winner(self) -> Winner | None:
        """The answer that won in both orders, else "tie". None if either order has no verdict."""
        first, second = self.orders
        return None if first is None or second is None else first if first == second else "tie"

    @property
    def gain(self) -> int | None:
        """1 if the candidate won, -1 if it lost, 0 for a tie, and None with no verdict."""
        return gain_of(self.winner)


class Judge:
    """An agent with no tools that grades or compares answers according to a rubric.

    The `model` argument takes precedence over the rubric's model, which takes precedence over the model in the
    settings. Parameters are merged in the same order. Call the judge within `observe("judge")`, which sets the purpose
    of its traces.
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
                '[judge]\nmodel = "openai:gpt-6-luna"\nor in CHECKREIN_JUDGE__MODEL, or in the rubric\'s front matter.'
            )
        grading = grading_prompt(self.rubric, {**settings.params, **own.params, **(params or {})})

        def agent(prompt: Prompt, output: type[BaseModel]) -> Agent:
            return Agent(
                "judge", prompt=prompt, model=chosen, output=output, max_step_seconds=TIME_LIMIT_SECONDS, durable=False
            )

        self._grader = agent(grading, grade_type(*self.rubric.scale))
        self._chooser = agent(judging_prompt(self.rubric, _CHOOSE, grading.params), _PairChoice)
        self._grader.check()
        self.model = self._grader.models_for(grading)[0]
        self.identity = f"{self.model.provider}:{self.model.name} {to_json(grading.params)}"

    def lacks_documents(self, answer: JudgedAnswer) -> bool:
        """Return whether the rubric grades retrieved documents, but those of `answer` were not recorded.

        The answer then cannot be graded.
        """
        return self.rubric.grades_documents and answer.documents is None

    async def grade(
        self, question: JudgedRequest, answer: JudgedAnswer, **labels: Any
    ) -> tuple[int | None, str, Result]:
        """Have the judge grade one answer, and return `(grade, reason, result)`.

        `grade` is None if the judge failed. `result` is the `Result` of running the judge as an agent. The keyword
        arguments, `user` and `metadata`, are recorded on the judge's trace.
        """
        result = await self._grader.arun(judge_input(question, {"": answer.shown_for(self.rubric)}), **labels)
        return result.output.grade if result.status == "completed" else None, _reason(result), result

    async def choose(
        self, question: JudgedRequest, baseline: JudgedAnswer, candidate: JudgedAnswer, **labels: Any
    ) -> PairVerdict:
        """Ask which answer is better, in both orders. Identical answers tie without a model call."""
        if self.lacks_documents(baseline) or self.lacks_documents(candidate):
            return PairVerdict((None, None), (NO_DOCUMENTS, NO_DOCUMENTS), 0.0, asked=False)
        sides = {"baseline": baseline, "candidate": candidate}
        answers = {side: answer.shown_for(self.rubric, in_pair=True) for side, answer in sides.items()}
        if answers["baseline"] == answers["candidate"]:
            return PairVerdict.by_rule("tie", "The answers and their steps are the same.")

        async def ask(first: Winner, second: Winner) -> tuple[Winner | None, Result]:
            shown = judge_input(question, {"_A": answers[first], "_B": answers[second]})
            result = await self._chooser.arun(shown, **labels)
            by_position: dict[str, Winner] = {"A": first, "B": second, "tie": "tie"}
            return by_position[result.output.better] if result.status == "completed" else None, result

        (one, first), (other, second) = await asyncio.gather(ask("baseline", "candidate"), ask("candidate", "baseline"))
        cost = None if first.cost_usd is None or second.cost_usd is None else first.cost_usd + second.cost_usd
        return PairVerdict((one, other), (_reason(first), _reason(second)), cost)


def judge(rubric: PromptRef, *, model: str | Model | None = None, params: Mapping[str, Any] | None = None) -> Scorer:
    """Create a scorer that has a model grade each trial by a rubric.

    A conversation is graded once, as a whole. If the judge fails on a trial, that score is missing.

    Args:
        rubric: A built-in rubric such as `"helpfulness"` or `"accuracy"`, or a prompt of your own.
        model: The judge's model. Defaults to the rubric's model, then to `[judge] model` in the settings.
        params: Model parameters, which override those of the rubric and the settings.

    Returns:
        A `Scorer` for `evaluate` or `score_run`, named after the rubric.

    Raises:
        CheckreinError: If the rubric is not found or is invalid, or no usable model is configured.
    """
    grader = Judge(rubric, model, params)

    async def grade(output: Any, case: Case, trial: Trial, trace: Trace | None = None) -> tuple[int | None, str]:
        if trial.input is None and output is None:
            return None, "The trial has no text to judge."
        answer = JudgedAnswer.of(output, trace).with_conversation(trial)
        if grader.lacks_documents(answer):
            return None, NO_DOCUMENTS
        value, reason, _ = await grader.grade(JudgedRequest.of_trial(trial), answer, user=case.user)
        return value, reason

    own = grader.rubric
    content = digest([own.criteria, own.scale, own.prompt.examples])
    return Scorer(own.name, grade, own.scale, source="judge", setting=grader.identity, version=content)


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
    """Ask a model which of two answers to the same input is better, in both orders.

    Args:
        baseline: The first answer: an output, or a `Trace`, which also shows the judge its tool calls.
        candidate: The second answer, in the same forms.
        input: The request that both answers respond to. Defaults to the input of a `Trace` among them.
        expected: A reference answer to show the judge.
        rubric: A built-in rubric, or a prompt of your own.
        model: The judge's model. Defaults to the rubric's model, then to `[judge] model` in the settings.
        metadata: Metadata for the judge's own traces.

    Returns:
        A `PairVerdict`. If the judge fails, its `winner` is None.

    Raises:
        CheckreinError: If there is no input, the rubric is not found or is invalid, or no usable model is configured.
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


def gain_of(winner: Winner | None) -> int | None:
    return next((gain for gain, name in WINNERS.items() if name == winner), None)


def reference(expected: Any, of_turns: list[Any]) -> Any:
    """Return the reference answer to show a judge.

    That is `of_turns`, the expected answer for each turn of a conversation, if any turn has one. Otherwise it is
    `expected`, the case's own expected answer.
    """
    return of_turns if any(each is not None for each in of_turns) else expected


def text_of(value: Any) -> str:
    return "" if value is None else to_text(value)


def judge_input(question: JudgedRequest, answers: dict[str, JudgedAnswer]) -> str:
    """Build the message that the judge reads, with the request and each answer wrapped in XML-style tags.

    Each key of `answers` is appended to the tag names for that answer. For example, the key "_A" gives the tags
    `answer_A` and `steps_A`.
    """
    parts = {name: text for name, text in vars(question).items() if text}
    for suffix, answer in answers.items():
        before = {f"instructions{suffix}": answer.instructions, f"steps{suffix}": answer.steps}
        parts |= {name: text for name, text in before.items() if text} | {f"answer{suffix}": answer.text}
    return wrap_in_tags(parts)


def _documents_text(trace: Trace) -> str | None:
    """Return the documents that a task retrieved as a numbered list, or None if any text was not recorded."""
    if (documents := trace.documents) is None or any(document.text is None for document in documents):
        return None
    listed = (f"Document {number}:\n{document.text}" for number, document in enumerate(documents, 1))
    return "\n\n".join(listed) or "No document was found."


def _is_side_call(turn: ConversationTurn, trace: Trace) -> bool:
    return turn.span is not None and has_side_purpose(turn.span, trace)


def _lines(turn: ConversationTurn) -> list[str]:
    role, text = "harness" if turn.inserted else turn.message["role"], message_text(turn.message)
    if role == "tool" and turn.span:
        return [f"tool {turn.span.name}({text_of(turn.span.arguments)}) gave: {text or turn.span.error or ''}"]
    calls = [f"assistant asks for tool {call.name}({call.arguments})" for call in tool_calls(turn.message)]
    return [f"{role}{' (a draft)' if turn.branch else ''}: {text}"] * bool(text) + calls


def _reason(result: Result) -> str:
    return str(result.output.reason) if result.status == "completed" else f"{NO_VERDICT}{result.reason}"
