"""How an operation's arguments, result and errors are encoded over HTTP.

The client and the server both derive the encoding from the operation's type hints, so the two cannot disagree.
"""

import functools
import inspect
import json
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from .access import KeyScope
from .errors import CheckreinError, format_validation_error
from .jsontext import to_exact_json
from .service import Service

JSON = "application/json"
ARROW = "application/vnd.apache.arrow.stream"
ERROR_HEADER = "Checkrein-Error"  # the names of the error's class and its bases, the most specific first
LOGIN_HEADER = "Checkrein-Login"  # the client's user, percent-encoded. Only a server without keys reads it.
PROJECT_HEADER = "Checkrein-Project"  # the project that the client expects. Only a server-wide key can choose it.


class _ArrowTableHint:
    """A placeholder for `pa.Table` in type hints, since services import pyarrow only for the type checker."""


class Operation:
    """One `@operation` method: its path, its scopes, and the encoding of its arguments and result."""

    def __init__(self, service: type[Service], method: Callable[..., Any]) -> None:
        self.name = f"{service.__name__}.{method.__name__}"
        self.path = f"/api/{service.__name__}/{method.__name__}"
        self.scopes: frozenset[KeyScope] = method.scopes  # type: ignore[attr-defined]
        self.also: KeyScope | None = method.also  # type: ignore[attr-defined]
        self.split_argument: str | None = method.split_argument  # type: ignore[attr-defined]
        self._method = method
        self._signature = inspect.Signature(list(inspect.signature(method).parameters.values())[1:])

    def bind(self, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Return a call's arguments by parameter name."""
        return self._signature.bind(*args, **kwargs).arguments

    def decode_arguments(self, body: bytes) -> dict[str, Any]:
        """Parse and validate the arguments in a request's body."""
        try:
            given = self.bind(**json.loads(body or b"{}"))
        except (TypeError, ValueError, RecursionError) as error:
            raise CheckreinError(f"{self.name} takes a JSON object of its arguments: {error}.") from error
        return {name: self._validate(name, value) for name, value in given.items()}

    def encode_result(self, result: Any) -> tuple[bytes, str]:
        """Return the response's body and its media type: Arrow for a table, and JSON for anything else."""
        if not self.returns_table:
            return to_exact_json(result).encode(), JSON
        import pyarrow as pa

        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, result.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as stream:
            stream.write_table(result)
        return sink.getvalue().to_pybytes(), ARROW

    def decode_result(self, body: bytes) -> Any:
        if self.returns_table:
            import pyarrow as pa

            return pa.ipc.open_stream(body).read_all()
        return None if body == b"null" else self._validate("return", json.loads(body))

    @functools.cached_property
    def hints(self) -> dict[str, Any]:
        names = {"pa": SimpleNamespace(Table=_ArrowTableHint)}
        return get_type_hints(self._method, localns=names, include_extras=True)

    @property
    def returns_table(self) -> bool:
        """Whether the operation returns a `pa.Table`.

        The return hint is pyarrow's own class if the service's module imports pyarrow, and `_ArrowTableHint` otherwise.
        """
        hint = self.hints["return"]
        return hint is _ArrowTableHint or getattr(hint, "__module__", "").startswith("pyarrow")

    def _validate(self, name: str, value: Any) -> Any:
        try:
            return adapter(self.hints[name]).validate_python({name: value})[name]
        except ValidationError as error:
            raise CheckreinError(
                f"{self.name} got an invalid value. {format_validation_error(error)[:1000]}. "
                "Check that the client and the server run the same version of checkrein."
            ) from error


def operations(service: type[Service]) -> dict[str, Operation]:
    """Return a service's operations by method name."""
    methods = inspect.getmembers(service, lambda member: hasattr(member, "scopes"))
    return {name: Operation(service, method) for name, method in methods}


@functools.cache
def adapter(hint: Any) -> TypeAdapter[dict[str, Any]]:
    """Return a validator for a dict `{name: value}` whose value has the type `hint`.

    The value is wrapped in a dict so that pydantic's error messages include the parameter's name.
    """
    return TypeAdapter(dict[str, hint], config=ConfigDict(val_json_bytes="base64"))


def error_names(error: CheckreinError) -> str:
    """Return the names of an error's class and its checkrein base classes, for the HTTP header `ERROR_HEADER`."""
    return " ".join(kind.__name__ for kind in type(error).__mro__ if issubclass(kind, CheckreinError))


def rebuild_error(names: str, message: str) -> CheckreinError:
    """Recreate a server's error in the client.

    `names` is the value of `ERROR_HEADER`: class names, the most specific first. The first class that this process has
    imported is used.
    """
    known = {kind.__name__: kind for kind in _class_and_subclasses(CheckreinError)}
    kind = next((known[name] for name in names.split() if name in known), CheckreinError)
    return kind.__new__(kind, message)  # skips __init__, which may take other arguments in a subclass


def _class_and_subclasses(kind: type[CheckreinError]) -> Iterator[type[CheckreinError]]:
    yield kind
    for child in kind.__subclasses__():
        yield from _class_and_subclasses(child)
