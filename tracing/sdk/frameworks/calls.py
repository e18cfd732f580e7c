"""`FrameworkCall`, one tool call of any framework."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from ....core.jsontext import parse_or_keep, replace_surrogates, to_text

DECORATED = "__checkrein_tool__"  # the attribute that `@tool` sets on a function


@dataclass(kw_only=True)
class FrameworkCall(ABC):
    """A tool call that a framework is about to run. Each framework's subclass converts its results.

    Attributes:
        name: The tool's name, as the model knows it.
        arguments: The arguments as JSON, without those that the framework adds.
        id: The model's id for the call, or None if the application's code calls the tool directly.
        run: Runs the tool, and returns its value or an awaitable of it.
        function: The application's function, if the tool has one.
        is_agent: Whether the tool only runs another agent, whose own tools are hooked.
        hides_content: Whether the framework was told to keep content out of traces.
        handled_error: An error of the tool that the framework caught during `run`.
    """

    framework: ClassVar[str]

    name: str
    arguments: str
    id: str | None
    run: Callable[[], Any]
    function: Callable[..., Any] | None = None
    is_agent: bool = False
    hides_content: bool = False
    handled_error: BaseException | None = None

    def is_signal(self, error: BaseException) -> bool:
        """Return whether `error` is a "signal": an exception used for control flow, such as LangGraph's interrupt.

        A signal is recorded as the tool's result, and not as a failure.
        """
        return False

    def record(self, value: Any) -> tuple[str, bool]:
        """Serialize a tool's result, or a control-flow exception that the tool raised.

        Return the text, and whether that text is JSON.
        """
        data = self.dump(value)
        return replace_surrogates(to_text(data)), not isinstance(data, str)

    def restore(self, text: str, is_json: bool) -> Any:
        """Convert a recorded result to the form that the framework expects.

        If the tool raised a control-flow exception, such as an interrupt, raise it again.
        """
        return self.load(parse_or_keep(text) if is_json else text)

    @abstractmethod
    def dump(self, value: Any) -> Any:
        """Convert a tool's result, or a control-flow exception that it raised, to text or JSON-compatible data."""

    @abstractmethod
    def load(self, data: Any) -> Any:
        """Convert data that `dump` returned back to the tool's result.

        This must also accept any plain text, because a fork may substitute its own text for the result, or block the
        call.
        """
