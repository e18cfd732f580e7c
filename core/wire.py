"""An operation's call, result and error as they cross HTTP. The client and the server both read it from type hints."""

import dataclasses
import functools
import inspect
import json
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from .access import KeyScope
from .errors import CheckreinError, format_validation_error
from .jsontext import to_json
from .service import Service

JSON = "application/json"
ARROW = "application/vnd.apache.arrow.stream"
ERROR_HEADER = "Checkrein-Error"  # the names of the error's classes, the most exact first
LOGIN_HEADER = "Checkrein-Login"  # the client's user, percent-encoded. Only a server without keys reads it.


class Table:
    """Stands for `pa.Table` in hints, since services import Arrow only for the type checker."""


class Operation:
    def __init__(self, service: type[Service], method: Callable[..., Any]) -> None:
        self.name = f"{service.__name__}.{method.__name__}"
        self.path = f"/api/{service.__name__}/{method.__name__}"
        self.scopes: frozenset[KeyScope] = method.scopes  # type: ignore[attr-defined]
        self.also: KeyScope | None = method.also  # type: ignore[attr-defined]
        self.split_argument: str | None = method.split_argument  # type: ignore[attr-defined]
        self._method = method
        self._signature = inspect.Signature(list(inspect.signature(method).parameters.values())[1:])

    def by_name(self, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return self._signature.bind(*args, **kwargs).arguments

    def read_call(self, body: bytes) -> dict[str, Any]:
        try:
            given = self.by_name(**json.loads(body or b"{}"))
        except (TypeError, ValueError, RecursionError) as error:
            raise CheckreinError(f"{self.name} takes a JSON object of its arguments: {error}.") from error
        return {name: self._read(name, value) for name, value in given.items()}

    def write_result(self, result: Any) -> tuple[bytes, str]:
        """The body, and its media type."""
        if not self.gives_table:
            return write_json(result), JSON
        import pyarrow as pa

        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, result.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as stream:
            stream.write_table(result)
        return sink.getvalue().to_pybytes(), ARROW

    def read_result(self, body: bytes) -> Any:
        if self.gives_table:
            import pyarrow as pa

            return pa.ipc.open_stream(body).read_all()
        return None if body == b"null" else self._read("return", json.loads(body))

    @functools.cached_property
    def hints(self) -> dict[str, Any]:
        return get_type_hints(self._method, localns={"pa": SimpleNamespace(Table=Table)}, include_extras=True)

    @property
    def gives_table(self) -> bool:
        return getattr(self.hints["return"], "__name__", None) == Table.__name__

    def _read(self, name: str, value: Any) -> Any:
        try:
            return adapter(self.hints[name]).validate_python({name: value})[name]
        except ValidationError as error:
            raise CheckreinError(
                f"{self.name} got a value that does not fit. {format_validation_error(error)[:1000]}. "
                "Check that the client and the server run the same version of checkrein."
            ) from error


def operations(service: type[Service]) -> dict[str, Operation]:
    methods = inspect.getmembers(service, lambda member: hasattr(member, "scopes"))
    return {name: Operation(service, method) for name, method in methods}


@functools.cache
def adapter(hint: Any) -> TypeAdapter[dict[str, Any]]:
    """Reads a value under its name, so that a finding says where it is."""
    return TypeAdapter(dict[str, hint], config=ConfigDict(val_json_bytes="base64"))


def error_names(error: CheckreinError) -> str:
    return " ".join(kind.__name__ for kind in type(error).__mro__ if issubclass(kind, CheckreinError))


def rebuild_error(names: str, message: str) -> CheckreinError:
    """The error as its own class, or as the nearest one that this process knows."""
    known = {kind.__name__: kind for kind in _family(CheckreinError)}
    kind = next((known[name] for name in names.split() if name in known), CheckreinError)
    return kind.__new__(kind, message)  # a subclass's __init__ may take other arguments


def _family(kind: type[CheckreinError]) -> Iterator[type[CheckreinError]]:
    yield kind
    for child in kind.__subclasses__():
        yield from _family(child)


def write_json(value: Any) -> bytes:
    """Python's own JSON, which keeps NaN, infinity and every digit of an integer."""
    try:
        return json.dumps(value, default=_plain, separators=(",", ":")).encode()
    except (TypeError, ValueError, RecursionError):  # a user's value with odd keys or a cycle
        return to_json(value).encode()


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return json.loads(to_json(value))
