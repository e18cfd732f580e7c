"""What is judged, as the text that a judge or a person reads. It names no version and no model."""

from dataclasses import dataclass, replace
from typing import Any

from ...core.jsontext import to_text
from ...core.messages import message_text, tool_calls
from ...harness.prompts.judging import tagged
from ...tracing.conversation import Turn, on_the_side, turns
from ...tracing.store.service import find_trace
from ...tracing.trace import Trace
from ..trial import Trial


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
    return tagged(parts)


def _is_aside(turn: Turn, trace: Trace) -> bool:
    return turn.span is not None and on_the_side(turn.span, trace)


def _lines(turn: Turn) -> list[str]:
    role, text = "harness" if turn.inserted else turn.message["role"], message_text(turn.message)
    if role == "tool" and turn.span:
        return [f"tool {turn.span.name}({text_of(turn.span.arguments)}) gave: {text or turn.span.error or ''}"]
    calls = [f"assistant asks for tool {call.name}({call.arguments})" for call in tool_calls(turn.message)]
    return [f"{role}{' (a draft)' if turn.branch else ''}: {text}"] * bool(text) + calls
