"""Calling a FastAPI route function as a target, with no server and no HTTP request.

FastAPI's classes are looked up only if the application has imported them.
"""

import asyncio
import codecs
import contextlib
import inspect
import re
import sys
import typing
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from ..core.concurrency import call_nonblocking
from ..core.errors import CheckreinError

_MISSING: Any = inspect.Parameter.empty
_OBJECT_TEXT = re.compile(r"<[\w.<>]+ (object )?at 0x[0-9a-f]+>", re.IGNORECASE)  # how a trace stores a client


class _RouteParameter(typing.NamedTuple):
    name: str
    annotation: Any
    default: Any
    marker: Any  # such as `Depends(...)` or `Query(...)`, or None

    @property
    def dependency(self) -> Callable[..., Any] | None:
        is_dependency = isinstance(self.marker, sys.modules["fastapi.params"].Depends)
        return (self.marker.dependency or self.annotation) if is_dependency else None

    @property
    def is_injected(self) -> bool:
        """Whether FastAPI fills this parameter with one of its own objects, such as the `Request`."""
        from starlette.background import BackgroundTasks
        from starlette.requests import HTTPConnection
        from starlette.responses import Response

        return _is_subclass(self.annotation, (HTTPConnection, Response, BackgroundTasks))


def is_route(function: Callable[..., Any]) -> bool:
    """Return whether `function` is a FastAPI route.

    It counts as one if it has a parameter that only FastAPI can fill, or if an imported FastAPI application serves it.
    """
    if "fastapi" not in sys.modules or not inspect.isroutine(function):
        return False
    return any(each.marker or each.is_injected for each in _parameters(function)) or _app_of(function) is not None


class RouteArguments:
    """Builds the arguments for calling a FastAPI route function, from the input that a trace recorded.

    Each `Depends(...)` dependency is run again. The exception is a dependency that needs the HTTP request: its recorded
    value is used instead, if there is one. Background tasks never run.

    Args:
        route: The route function.
        stack: The exit stack that cleans up the dependencies that use `yield`.
    """

    def __init__(self, route: Callable[..., Any], stack: contextlib.AsyncExitStack) -> None:
        self._route, self._stack, self._app = route, stack, _app_of(route)
        self._resolved: dict[Callable[..., Any], Any] = {}
        self._recorded: dict[str, Any] = {}

    async def build(self, input: Any) -> dict[str, Any]:
        """Return the keyword arguments. Raise `CheckreinError` if the input lacks a required one."""
        parameters = _parameters(self._route)
        self._recorded = _by_name(parameters, input)
        return {each.name: await self._value(each) for each in parameters}

    async def _value(self, parameter: _RouteParameter) -> Any:
        if parameter.is_injected:
            return self._injected(parameter.annotation)
        recorded = self._recorded.get(parameter.name, _MISSING)
        if dependency := parameter.dependency:
            dependency = getattr(self._app, "dependency_overrides", {}).get(dependency, dependency)
            kind = parameter.annotation if parameter.annotation is not _MISSING else _hints(dependency).get("return")
            if _needs_request(dependency) and (value := _rebuild(kind, recorded)) is not _MISSING:
                return value
            return await self._resolve(dependency)
        if (value := _rebuild(parameter.annotation, recorded)) is not _MISSING:
            return value
        if parameter.default is not _MISSING:
            return parameter.default
        raise CheckreinError(
            f"The route {self._route.__name__} needs a value for {parameter.name}, and the trace's input has none that "
            "fits. Put @tracing.task directly below the route's decorator, so that it records every argument. If the "
            "parameter is a dependency's, replace that in `app.dependency_overrides`."
        )

    async def _resolve(self, dependency: Callable[..., Any]) -> Any:
        """Return the value of a FastAPI dependency. It runs the first time, and later calls reuse that value."""
        if dependency not in self._resolved:
            arguments = {each.name: await self._value(each) for each in _parameters(dependency)}
            value = await call_nonblocking(dependency, **arguments)
            if inspect.isasyncgen(value):
                value = await self._stack.enter_async_context(contextlib.asynccontextmanager(lambda: value)())
            elif inspect.isgenerator(value):
                value = self._stack.enter_context(contextlib.contextmanager(lambda: value)())
            self._resolved[dependency] = value
        return self._resolved[dependency]

    def _injected(self, kind: type) -> Any:
        """Return an empty request, response or list of background tasks."""
        from starlette.requests import HTTPConnection, Request

        if not issubclass(kind, HTTPConnection):
            return kind()
        pending = [{"type": "http.request", "body": b""}]

        async def receive() -> Any:
            if not pending:
                await asyncio.Event().wait()  # the client never disconnects
            return pending.pop()

        scope = {"type": "http", "method": "POST", "path": "/", "query_string": b"", "headers": [], "app": self._app}
        return Request(scope, receive)


def response_content(returned: Any) -> Any:
    """Return the content of `returned`, which is the value that a route function returned.

    For a streaming response, return an async iterator over its chunks. For any other response, return its body as text.
    A value that is not a response is returned unchanged.
    """
    responses = sys.modules.get("starlette.responses")
    if responses is None or not isinstance(returned, responses.Response):
        return returned
    if not hasattr(returned, "body_iterator"):
        return bytes(getattr(returned, "body", b"")).decode(errors="replace")

    async def chunks() -> AsyncIterator[Any]:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        async for chunk in returned.body_iterator:
            yield decoder.decode(chunk) if isinstance(chunk, bytes | memoryview) else chunk

    return chunks()


def _by_name(parameters: list[_RouteParameter], input: Any) -> dict[str, Any]:
    """Map a task's recorded `input` to the route's parameters, and return `{parameter name: value}`.

    A task records several arguments as a dict by name, but a single argument as the bare value.
    """
    if isinstance(input, dict) and len(input) > 1 and input.keys() <= {each.name for each in parameters}:
        return input
    given = [each for each in parameters if not each.is_injected and not each.dependency] or parameters
    first = next((each for each in given if each.default is _MISSING), given[0] if given else None)
    if first is None or input is None:
        return {}
    required = [name for name, field in getattr(first.annotation, "model_fields", {}).items() if field.is_required()]
    is_one_field = len(required) == 1 and not isinstance(input, dict)  # as after `task(input=body.question)`
    return {first.name: {required[0]: input} if is_one_field else input}


def _rebuild(annotation: Any, recorded: Any) -> Any:
    """Return a recorded value as its annotated type, or `_MISSING` if it is absent or does not fit."""
    from pydantic import TypeAdapter

    if recorded is _MISSING or annotation in (_MISSING, None, Any):
        return _MISSING if _OBJECT_TEXT.search(str(recorded)) else recorded
    if isinstance(recorded, dict):  # a trace holds a model's fields by name or by alias
        fields = getattr(annotation, "model_fields", {})
        recorded = {getattr(fields.get(name), "alias", None) or name: value for name, value in recorded.items()}
    try:
        return TypeAdapter(annotation).validate_python(recorded)
    except Exception:  # pydantic does not know the type, or the value does not match it
        return _MISSING


def _needs_request(dependency: Callable[..., Any]) -> bool:
    return any(not each.dependency or _needs_request(each.dependency) for each in _parameters(dependency))


def _parameters(function: Callable[..., Any]) -> list[_RouteParameter]:
    from pydantic.fields import FieldInfo

    markers, hints, found = (sys.modules["fastapi.params"].Depends, FieldInfo), _hints(function), []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        annotation, default, extras = hints.get(name, parameter.annotation), parameter.default, []
        if typing.get_origin(annotation) is typing.Annotated:
            annotation, *extras = typing.get_args(annotation)
        marker = next((each for each in (default, *extras) if isinstance(each, markers)), None)
        if marker is not None and marker is default:
            has_default = isinstance(marker, FieldInfo) and not marker.is_required()
            default = marker.get_default(call_default_factory=True) if has_default else _MISSING
        found.append(_RouteParameter(name, annotation, default, marker))
    return found


def _hints(function: Callable[..., Any]) -> dict[str, Any]:
    if not inspect.isroutine(function):
        function = function.__init__ if inspect.isclass(function) else type(function).__call__
    try:
        return typing.get_type_hints(function, include_extras=True)
    except (NameError, TypeError):  # an annotation names something that is imported only for type checking
        return {}


def _app_of(route: Callable[..., Any]) -> Any:
    """Return the FastAPI application that serves the function `route`, or None if no imported application does."""
    apps = [value for module in _user_modules() for value in list(vars(module).values()) if _is_app(value)]
    return next((app for app in apps if _serves(app, inspect.unwrap(route))), None)


def _is_app(value: Any) -> bool:
    return issubclass(type(value), sys.modules["fastapi"].FastAPI)


def _serves(router: Any, function: Callable[..., Any]) -> bool:
    for each in getattr(router, "routes", ()):
        if inspect.unwrap(getattr(each, "endpoint", each)) is function:
            return True
        if _serves(getattr(each, "original_router", each), function):
            return True
    return False


def _user_modules() -> Iterator[Any]:
    for module in list(sys.modules.values()):
        if "site-packages" not in str(getattr(module, "__dict__", {}).get("__file__", "site-packages")):
            yield module


def _is_subclass(annotation: Any, classes: tuple[type, ...]) -> bool:
    return isinstance(annotation, type) and typing.get_origin(annotation) is None and issubclass(annotation, classes)
