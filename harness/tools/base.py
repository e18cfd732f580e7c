"""Tools from typed Python functions."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import fnmatch
import functools
import inspect
import json
import re
import typing
import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from ...core.errors import CheckreinError, describe_exception, format_validation_error
from ...core.jsontext import parse_lenient_json
from ..models.base import ToolSpec
from .validation import coerce_to_schema

if TYPE_CHECKING:
    from pydantic import BaseModel


Effect = Literal["read", "idempotent", "write"]

OPTIONS = "__checkrein_tool__"

caching_tools: weakref.WeakSet[Tool] = weakref.WeakSet()  # while there are none, a write need not tell the cache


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
    """The model's arguments do not fit the tool."""


class NoAnswerError(Exception):
    """A call was sent and got no answer, so it may or may not have taken effect."""


class Tool:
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
        """Whether a call may be made on a branch that is then dropped: it changes nothing, and troubles no person."""
        return self.options.effect == "read" and not self.options.approval

    @functools.cached_property
    def context_names(self) -> list[str]:
        return [p.name for p in self._named if Context in (p.annotation, *typing.get_args(p.annotation))]

    @functools.cached_property
    def spec(self) -> ToolSpec:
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
        """The function's keyword arguments, apart from its context, from the JSON that the model wrote."""
        from pydantic import ValidationError

        try:
            checked = self._validate(arguments.strip() or "{}")
        except ValidationError as error:
            raise BadArgumentsError(format_validation_error(error)) from error
        return {p.name: getattr(checked, f"argument_{number}") for number, p in enumerate(self._parameters)}

    def replaced_by(self, stand_in: Callable[..., Any]) -> Tool:
        """The same tool to the model, but a harmless function runs. That takes any of the parameters, by name."""
        signature, made = inspect.signature(self.function), copy.copy(self)
        made.function = lambda *args, **kwargs: call_by_name(stand_in, signature.bind(*args, **kwargs).arguments)
        made.options = ToolOptions(effect="read", cost=self.options.cost, name=self.name)
        return made

    def _validate(self, arguments: str) -> BaseModel:
        from pydantic import ValidationError

        try:
            return self._arguments.model_validate_json(arguments)
        except ValidationError as error:
            try:
                given = parse_lenient_json(arguments)
            except ValueError:
                raise error from None
        return self._arguments.model_validate_json(json.dumps(coerce_to_schema(given, self.spec.parameters)))

    @functools.cached_property
    def _named(self) -> list[inspect.Parameter]:
        try:
            parameters = inspect.signature(self.function, eval_str=True).parameters.values()
        except NameError as error:
            raise CheckreinError(f"The tool {self.name} has an annotation that is not in reach: {error}.") from error
        return [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]

    @functools.cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return [p for p in self._named if p.name not in self.context_names]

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


class _Delegate(typing.Protocol):
    """What `SubAgent` needs of an `Agent`."""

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
    """Hands the conversation to another agent. An evaluation or a shadow may do that, and a dropped branch may not."""

    @property
    def only_reads(self) -> bool:
        return False


class InternalTool(Tool):
    """Work of the harness's own that is not repeatable. It is recorded as a tool call is, and no model asks for it."""

    def __init__(self, name: str, work: Callable[[], Any]) -> None:
        self.function, self.name, self.options = work, name, ToolOptions(effect="read")
        self.context_names = []  # so its signature is never read


def as_tool_name(name: str) -> str:
    return re.sub("[^a-zA-Z0-9_-]", "_", name)[:64]


def call_by_name(function: Callable[..., Any], values: Mapping[str, Any]) -> Any:
    """Call a function with those of `values` that it has parameters for."""
    parameters = inspect.signature(function).parameters
    takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    return function(**{name: value for name, value in values.items() if takes_all or name in parameters})


# JOINED: A tool that a JSON schema describes, and no Python signature.


class SchemaTool(Tool):
    def __init__(self, function: Callable[..., Any], options: ToolOptions, spec: ToolSpec) -> None:
        super().__init__(function, options)
        self.spec, self.context_names = spec, []

    def bind(self, arguments: str) -> dict[str, Any]:
        try:
            given = parse_lenient_json(arguments.strip() or "{}")
        except ValueError as error:
            raise BadArgumentsError(f"Invalid JSON: {error}") from error
        if self._faults(given) and (faults := self._faults(given := coerce_to_schema(given, self.spec.parameters))):
            raise BadArgumentsError("; ".join(faults))
        return dict(given)

    def replaced_by(self, stand_in: Callable[..., Any]) -> Tool:
        options = dataclasses.replace(self.options, effect="read", approval=False)
        return SchemaTool(lambda **arguments: call_by_name(stand_in, arguments), options, self.spec)

    def _faults(self, given: Any) -> list[str]:
        from jsonschema.validators import Draft202012Validator, validator_for
        from referencing import Registry

        if not isinstance(given, dict):
            return ["Input should be an object"]
        schema = self.spec.parameters
        with contextlib.suppress(Exception):  # a schema that cannot be read is left to its server
            # With an empty registry, no address in the schema is ever fetched.
            found = validator_for(schema, Draft202012Validator)(schema, registry=Registry()).iter_errors(given)
            return [": ".join(filter(None, [".".join(map(str, each.path)), each.message])) for each in found]
        return []


# JOINED: Recognise an exception that leaves open whether a tool's own request took effect.


# Class names in the standard library, httpx, requests, urllib3, aiohttp and botocore, so that none is imported here.
_NEVER_SENT = {"ConnectTimeout", "ConnectTimeoutError", "ConnectionTimeoutError", "ConnectError", "PoolTimeout"}
_NO_ANSWER = {
    *("TimeoutError", "ReadTimeout", "ReadTimeoutError", "ConnectionResetError", "IncompleteRead"),
    *("ReadError", "RemoteProtocolError", "ProtocolError", "ServerDisconnectedError", "ClientPayloadError"),
}
_GATEWAY_STATUSES = (502, 504)


def is_outcome_unknown(error: BaseException) -> bool:
    """Whether the error, or one that led to it, is a time-out, a dropped connection or a gateway's failure."""
    chain: list[BaseException] = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    names = {kind.__name__ for each in chain for kind in type(each).__mro__}
    holders = [holder for each in chain for holder in (each, getattr(each, "response", None))]
    statuses = (getattr(holder, name, None) for holder in holders for name in ("status_code", "status"))
    return not names & _NEVER_SENT and (bool(names & _NO_ANSWER) or any(each in _GATEWAY_STATUSES for each in statuses))


# JOINED: Lists of names, as users give them.


def as_name_list(given: Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def matches_any(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)
