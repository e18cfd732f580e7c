"""Tools: a Python function or a JSON schema, with its options and the validation of its arguments."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import fnmatch
import functools
import inspect
import re
import typing
import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from ...core.errors import CheckreinError, describe_exception, format_validation_error
from ...core.jsontext import parse_lenient_json, to_stable_json
from ...tracing.sdk.frameworks import DECORATED
from ..models.base import ToolSpec
from .validation import coerce_to_schema

if TYPE_CHECKING:
    from pydantic import BaseModel


Effect = Literal["read", "idempotent", "write"]

OPTIONS = DECORATED

caching_tools: weakref.WeakSet[Tool] = weakref.WeakSet()  # While this is empty, a write need not invalidate the cache.

# Exception names from the standard library, httpx, requests, urllib3, aiohttp and botocore, matched without importing
# them.
_NEVER_SENT = {"ConnectTimeout", "ConnectTimeoutError", "ConnectionTimeoutError", "ConnectError", "PoolTimeout"}
_NO_ANSWER = {
    *("TimeoutError", "ReadTimeout", "ReadTimeoutError", "ConnectionResetError", "IncompleteRead"),
    *("ReadError", "RemoteProtocolError", "ProtocolError", "ServerDisconnectedError", "ClientPayloadError"),
}
_GATEWAY_STATUSES = (502, 504)


@dataclass(frozen=True)
class Context:
    """Information about the running task, for a tool.

    Annotate a tool's parameter with this type to receive it. That parameter is hidden from the model. To test a tool by
    itself, create a `Context` directly.

    Attributes:
        deps: The task's dependencies, such as a database connection.
        user: The id of the task's user, if it has one.
        conversation: The id of the task's conversation, if it has one.
        metadata: The metadata that the task was started with.
        trace_id: The id of the task's trace.
        idempotency_key: A key that is the same every time this step of this task runs, even after a resume. Pass it to
            an API to make a repeated call safe.
    """

    deps: Any = None
    user: str | None = None
    conversation: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    trace_id: str = ""
    idempotency_key: str = ""


@dataclass(frozen=True)
class ToolOptions:
    """The options given to `@tool`, which documents them."""

    effect: Effect = "write"
    cost: float | None = None
    name: str | None = None
    approval: bool | Callable[..., bool] = False
    approval_seconds: float | None = None
    cache_seconds: float | None = None
    cache_shared: bool = False
    untrusted: bool = False

    def __post_init__(self) -> None:
        if self.effect not in typing.get_args(Effect):
            raise CheckreinError(f'A tool\'s effect is "read", "idempotent" or "write", not {self.effect!r}.')
        if self.cache_seconds is not None and not (
            isinstance(self.cache_seconds, int | float) and self.cache_seconds > 0
        ):
            raise CheckreinError(f"A tool has cache_seconds={self.cache_seconds!r}. Give a number above 0.")
        if (self.cache_seconds or self.cache_shared) and not (self.cache_seconds and self.effect == "read"):
            raise CheckreinError('A tool is cached only with both effect="read" and `cache_seconds`. Give them both.')


class BadArgumentsError(Exception):
    """The model's arguments are not valid for the tool."""


class NoAnswerError(Exception):
    """A call was sent and got no answer, so it may or may not have taken effect."""


class Tool:
    """A function that a model can call. Its signature gives the schema, and its docstring the description."""

    def __init__(self, function: Callable[..., Any], options: ToolOptions | None = None) -> None:
        self.function = function
        self.options: ToolOptions = options or getattr(function, OPTIONS, ToolOptions())
        self.name = self.options.name or str(getattr(function, "__name__", ""))
        if not re.fullmatch("[a-zA-Z0-9_-]{1,64}", self.name):
            raise CheckreinError(
                f"{self.name or function!r} cannot name a tool: providers take up to 64 letters, digits, _ and -. "
                "Give it one with @tool(name=...)."
            )
        if self.options.cache_shared and self.context_names:
            raise CheckreinError(
                f"The tool {self.name} takes a Context, so its result may depend on the user. Leave out `cache_shared`."
            )
        if self.options.cache_seconds:
            caching_tools.add(self)

    @property
    def only_reads(self) -> bool:
        """Whether the tool changes nothing and needs no approval.

        A strategy may call such a tool in work that it might discard, such as one sample of a vote.
        """
        return self.options.effect == "read" and not self.options.approval

    @functools.cached_property
    def context_names(self) -> list[str]:
        """The names of the parameters that receive the `Context`."""
        return [p.name for p in self._named if Context in (p.annotation, *typing.get_args(p.annotation))]

    @functools.cached_property
    def spec(self) -> ToolSpec:
        """The tool as it is described to the model."""
        try:
            schema = self._arguments.model_json_schema()
        except CheckreinError:
            raise
        except Exception as error:
            raise CheckreinError(
                f"The tool {self.name} has a parameter that a model cannot write as JSON "
                f"({describe_exception(error)[:200]}). "
                "Pass such things in `deps`, and take them from a `Context` parameter."
            ) from error
        for part in (schema, *schema["properties"].values()):
            part.pop("title", None)
        return ToolSpec(self.name, inspect.getdoc(self.function) or "", schema)

    def bind(self, arguments: str) -> dict[str, Any]:
        """Parse and validate the JSON `arguments` that the model wrote, and return them as keyword arguments.

        A parameter that takes the `Context` is not included. Raise `BadArgumentsError` if the arguments are invalid.
        """
        from pydantic import ValidationError

        try:
            checked = self._validate(arguments.strip() or "{}")
        except ValidationError as error:
            raise BadArgumentsError(format_validation_error(error)) from error
        return {p.name: getattr(checked, f"argument_{number}") for number, p in enumerate(self._parameters)}

    def replaced_by(self, stand_in: Callable[..., Any]) -> Tool:
        """Return a tool that looks the same to the model, but runs the function `stand_in` and has the effect "read".

        `stand_in` may take any of the original parameters, by name.
        """
        signature, replacement = inspect.signature(self.function), copy.copy(self)
        replacement.function = lambda *args, **kwargs: call_by_name(stand_in, signature.bind(*args, **kwargs).arguments)
        replacement.options = ToolOptions(effect="read", cost=self.options.cost, name=self.name)
        return replacement

    def _validate(self, arguments: str) -> BaseModel:
        from pydantic import ValidationError

        try:
            return self._arguments.model_validate_json(arguments)
        except ValidationError as error:
            try:
                given = parse_lenient_json(arguments)
            except ValueError:
                raise error from None
        return self._arguments.model_validate_json(to_stable_json(coerce_to_schema(given, self.spec.parameters)))

    @functools.cached_property
    def _named(self) -> list[inspect.Parameter]:
        try:
            parameters = inspect.signature(self.function, eval_str=True).parameters.values()
        except NameError as error:
            raise CheckreinError(f"The tool {self.name} has an annotation that cannot be resolved: {error}.") from error
        return [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]

    @functools.cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return [p for p in self._named if p.name not in self.context_names]

    @functools.cached_property
    def _arguments(self) -> type[BaseModel]:
        """A pydantic model that validates the tool's arguments.

        Its fields are named `argument_0`, `argument_1` and so on, with the parameters' names as aliases, because
        pydantic reserves names such as `json`.
        """
        from pydantic import ConfigDict, Field, create_model

        fields: dict[str, Any] = {
            f"argument_{number}": (
                typing.Annotated[Any if p.annotation is p.empty else p.annotation, Field(alias=p.name)],
                ... if p.default is p.empty else p.default,
            )
            for number, p in enumerate(self._parameters)
        }
        return create_model(self.name, __config__=ConfigDict(extra="forbid", coerce_numbers_to_str=True), **fields)


class _Delegate(typing.Protocol):
    """The part of `Agent`'s interface that `SubAgent` uses."""

    name: str

    def only_reads(self) -> bool: ...


class SubAgent(Tool):
    """Another agent, offered as a tool."""

    def __init__(self, function: Callable[..., Any], agent: _Delegate) -> None:
        super().__init__(function, ToolOptions(effect="read", name=as_tool_name(agent.name)))
        self.agent = agent

    @property
    def only_reads(self) -> bool:
        return self.agent.only_reads()


class Transfer(Tool):
    """A tool that hands the conversation to another agent.

    Its effect is "read", so evaluations and shadows can call it. But `only_reads` is False, so it never runs in a
    strategy's tentative work, such as one sample of a vote.
    """

    @property
    def only_reads(self) -> bool:
        return False


class InternalTool(Tool):
    """A function passed to `Scope.recorded`, wrapped as a tool so that its result is recorded like a tool call's.

    It is never offered to a model.
    """

    def __init__(self, name: str, work: Callable[[], Any]) -> None:
        self.function, self.name, self.options = work, name, ToolOptions(effect="read")
        self.context_names = []  # so that its signature is never inspected


def as_tool_name(name: str) -> str:
    """Convert a name to one that providers accept for a tool."""
    return re.sub("[^a-zA-Z0-9_-]", "_", name)[:64]


def call_by_name(function: Callable[..., Any], values: Mapping[str, Any]) -> Any:
    """Call a function with only those `values` that it has parameters for."""
    parameters = inspect.signature(function).parameters
    takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    return function(**{name: value for name, value in values.items() if takes_all or name in parameters})


class SchemaTool(Tool):
    """A tool described by a JSON schema instead of a Python signature, such as an MCP server's."""

    def __init__(self, function: Callable[..., Any], options: ToolOptions, spec: ToolSpec) -> None:
        super().__init__(function, options)
        self.spec, self.context_names = spec, []

    def bind(self, arguments: str) -> dict[str, Any]:
        try:
            given = parse_lenient_json(arguments.strip() or "{}")
        except ValueError as error:
            raise BadArgumentsError(f"Invalid JSON: {error}") from error
        if self._validation_errors(given) and (
            errors := self._validation_errors(given := coerce_to_schema(given, self.spec.parameters))
        ):
            raise BadArgumentsError("; ".join(errors))
        return dict(given)

    def replaced_by(self, stand_in: Callable[..., Any]) -> Tool:
        options = dataclasses.replace(self.options, effect="read", approval=False)
        return SchemaTool(lambda **arguments: call_by_name(stand_in, arguments), options, self.spec)

    def _validation_errors(self, given: Any) -> list[str]:
        from jsonschema.validators import Draft202012Validator, validator_for
        from referencing import Registry

        if not isinstance(given, dict):
            return ["Input should be an object"]
        schema = self.spec.parameters
        with contextlib.suppress(Exception):  # an invalid schema is left for the tool's server to enforce
            # An empty registry ensures that no URL in the schema is fetched.
            found = validator_for(schema, Draft202012Validator)(schema, registry=Registry()).iter_errors(given)
            return [": ".join(filter(None, [".".join(map(str, each.path)), each.message])) for each in found]
        return []


def is_outcome_unknown(error: BaseException) -> bool:
    """Return whether, after a tool raised `error`, there is no way to tell if the tool's request took effect.

    This is true if the error or any of its causes is a timeout, a dropped connection or a gateway failure. But it is
    false if the error shows that the request was never sent.
    """
    chain: list[BaseException] = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    names = {kind.__name__ for each in chain for kind in type(each).__mro__}
    holders = [holder for each in chain for holder in (each, getattr(each, "response", None))]
    statuses = (getattr(holder, name, None) for holder in holders for name in ("status_code", "status"))
    return not names & _NEVER_SENT and (bool(names & _NO_ANSWER) or any(each in _GATEWAY_STATUSES for each in statuses))


def as_name_list(given: Iterable[str]) -> list[str]:
    """Return a list of names, treating a single string as one name."""
    return [given] if isinstance(given, str) else list(given)


def matches_any(name: str, patterns: Iterable[str]) -> bool:
    """Return whether `name` matches any of the glob patterns."""
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)
