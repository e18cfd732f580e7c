"""Tools from typed Python functions."""

from __future__ import annotations

import functools
import inspect
import re
import typing
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from ..core.errors import CheckreinError, describe, explain_invalid
from .models.base import ToolSpec

if TYPE_CHECKING:
    from pydantic import BaseModel

F = TypeVar("F", bound=Callable[..., Any])
Effect = Literal["read", "idempotent", "write"]

_OPTIONS = "__checkrein_tool__"


@dataclass(frozen=True)
class Context:
    """What a tool knows of its task. A parameter of this type is hidden from the model."""

    deps: Any = None
    user: str | None = None
    conversation: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    trace_id: str = ""
    idempotency_key: str = ""  # the same each time that this step of this task runs


@dataclass(frozen=True)
class ToolOptions:
    effect: Effect = "write"
    cost: float | None = None
    name: str | None = None


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(*, effect: Effect = "write", cost: float | None = None, name: str | None = None) -> Callable[[F], F]: ...
def tool(function: Any = None, /, **options: Any) -> Any:
    """Make a function a tool. Its docstring describes it to the model, and its annotations check the arguments.

    `effect` is "read" if it changes nothing, "idempotent" if running it twice is harmless, and otherwise "write".
    `cost` is dollars a call.
    """
    chosen = ToolOptions(**options)
    if chosen.effect not in typing.get_args(Effect):
        raise CheckreinError(f'A tool\'s effect is "read", "idempotent" or "write", not {chosen.effect!r}.')

    def mark(function: F) -> F:
        setattr(function, _OPTIONS, chosen)
        return function

    return mark(function) if function else mark


class BadArgumentsError(Exception):
    """The model's arguments do not fit the tool."""


class Tool:
    def __init__(self, function: Callable[..., Any], options: ToolOptions | None = None) -> None:
        self.function = function
        self.options: ToolOptions = options or getattr(function, _OPTIONS, ToolOptions())
        self.name = self.options.name or str(getattr(function, "__name__", ""))
        if not re.fullmatch("[a-zA-Z0-9_-]{1,64}", self.name):
            raise CheckreinError(
                f"{self.name or function!r} cannot name a tool: providers take up to 64 letters, digits, _ and -. "
                "Give it one with @tool(name=...)."
            )
        try:
            parameters = inspect.signature(function, eval_str=True).parameters.values()
        except NameError as error:
            raise CheckreinError(f"The tool {self.name} has an annotation that is not in reach: {error}.") from error
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        self._context_names = [p.name for p in named if Context in (p.annotation, *typing.get_args(p.annotation))]
        self._parameters = [p for p in named if p.name not in self._context_names]

    @functools.cached_property
    def spec(self) -> ToolSpec:
        try:
            schema = self._arguments.model_json_schema()
        except Exception as error:
            raise CheckreinError(
                f"The tool {self.name} has a parameter that a model cannot write as JSON ({describe(error)[:200]}). "
                "Pass such things in `deps`, and take them from a `Context` parameter."
            ) from error
        for part in (schema, *schema["properties"].values()):
            part.pop("title", None)
        return ToolSpec(self.name, inspect.getdoc(self.function) or "", schema)

    def bind(self, arguments: str, context: Context) -> dict[str, Any]:
        """The function's keyword arguments, from the JSON that the model wrote."""
        from pydantic import ValidationError

        try:
            checked = self._arguments.model_validate_json(arguments.strip() or "{}")
        except ValidationError as error:
            raise BadArgumentsError(explain_invalid(error)) from error
        values = {p.name: getattr(checked, f"argument_{number}") for number, p in enumerate(self._parameters)}
        return values | dict.fromkeys(self._context_names, context)

    @functools.cached_property
    def _arguments(self) -> type[BaseModel]:
        """Fields go by number and have the parameter as their alias, since pydantic reserves names like `json`."""
        from pydantic import ConfigDict, Field, create_model

        fields: dict[str, Any] = {
            f"argument_{number}": (
                typing.Annotated[Any if p.annotation is p.empty else p.annotation, Field(alias=p.name)],
                ... if p.default is p.empty else p.default,
            )
            for number, p in enumerate(self._parameters)
        }
        return create_model(self.name, __config__=ConfigDict(extra="forbid", coerce_numbers_to_str=True), **fields)


class SubAgent(Tool):
    """Another agent, offered as a tool."""
