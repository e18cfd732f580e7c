"""How a target's answer and a trial's `deps` reach the scorers, which run in the evaluation's process.

A value is copied with pickle if the evaluation's process has already imported the value's classes. The user's modules
are never imported just to unpickle a value, because the working tree's code may differ from the revision's.
"""

import inspect
import io
import pickle
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ....core.concurrency import call_nonblocking
from ....core.jsontext import parse_or_keep, to_json

# Takes an object's handle, the name of a method, and the method's arguments.
CallMethod = Callable[[int, str | None, tuple[Any, ...], dict[str, Any]], "Packed"]


@dataclass(frozen=True)
class Packed:
    """A value from a trial process, in the form in which it is sent to the scorers in the evaluation's process.

    Attributes:
        pickled: The pickled value, or None if it cannot be pickled.
        json: An answer as JSON.
        handle: The number under which the trial process keeps an object.
    """

    pickled: bytes | None
    json: str = ""
    handle: int = 0
    is_awaitable: bool = False


class _KnownClassUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module not in sys.modules and module.partition(".")[0] not in sys.stdlib_module_names:
            raise pickle.UnpicklingError(module)
        return super().find_class(module, name)


class AnswerRecord(dict[str, Any]):
    """A dict of an answer's fields that also allows attribute access, so a scorer can still write `output.city`.

    It replaces an answer object that cannot be copied from the trial process.
    """

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"The answer has no field {name!r}")
        return self[name]


class DepsProxy:
    """A proxy for an object that stays in the trial process, such as a database connection.

    Each operation on the proxy is sent to that process, and blocks until the reply arrives.
    """

    def __init__(self, call: CallMethod, handle: int) -> None:
        self.__call, self.__handle = call, handle

    def __use(self, method: str, *arguments: Any, **named: Any) -> Any:
        return unpack_object(self.__call(self.__handle, method, arguments, named), self.__call)

    def __getattr__(self, name: str) -> Any:
        return self.__use("getattr", name)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self.__use("call", *arguments, **named)

    def __getitem__(self, key: Any) -> Any:
        return self.__use("getitem", key)

    def __contains__(self, item: Any) -> bool:
        return bool(self.__use("contains", item))

    def __iter__(self) -> Iterator[Any]:
        items = self.__use("list")
        return (items[index] for index in range(len(items)))

    def __len__(self) -> int:
        return int(self.__use("len"))

    def __bool__(self) -> bool:
        return bool(self.__use("bool"))

    def __eq__(self, other: object) -> bool:
        return bool(self.__use("eq", other))

    def __str__(self) -> str:
        return str(self.__use("str"))

    def __reduce__(self) -> tuple[type[Packed], tuple[None, str, int]]:
        """Pickle the proxy as its object's number, so that the trial process can substitute the real object."""
        return Packed, (None, "", self.__handle)

    __hash__ = None  # type: ignore[assignment]


class AwaitableProxy:
    """A proxy for an awaitable in the trial process, such as the result of calling an async method on a `DepsProxy`.

    Awaiting the proxy awaits the real object in that process, and gives its result.
    """

    def __init__(self, call: CallMethod, handle: int) -> None:
        self._call, self._handle = call, handle

    def __await__(self) -> Generator[Any, None, Any]:
        packed = yield from call_nonblocking(self._call, self._handle, "await", (), {}).__await__()
        return unpack_object(packed, self._call)


def pack_answer(answer: Any) -> str | Packed:
    return answer if type(answer) is str else Packed(_pickled(answer), to_json(answer))


def unpack_answer(packed: str | Packed) -> Any:
    """Rebuild an answer that a trial process sent.

    Return the unpickled object if it gives the same JSON as the original did. Otherwise return that JSON, parsed.
    """
    if isinstance(packed, str):
        return packed
    with suppress(Exception):
        if to_json(copy := _unpickled(packed)) == packed.json:
            return copy
    return _with_records(parse_or_keep(packed.json))


def pack_object(value: Any, handle: int) -> Packed:
    return Packed(None if callable(value) else _pickled(value), handle=handle, is_awaitable=inspect.isawaitable(value))


def unpack_object(packed: Packed, call: CallMethod) -> Any:
    """Return a copy of the object, or a `DepsProxy` if it cannot be copied."""
    try:
        return _unpickled(packed)
    except Exception:
        return (AwaitableProxy if packed.is_awaitable else DepsProxy)(call, packed.handle)


def _pickled(value: Any) -> bytes | None:
    try:
        return pickle.dumps(value)
    except Exception:
        return None


def _unpickled(packed: Packed) -> Any:
    return _KnownClassUnpickler(io.BytesIO(packed.pickled or b"")).load()


def _with_records(value: Any) -> Any:
    if isinstance(value, dict):
        return AnswerRecord({name: _with_records(each) for name, each in value.items()})
    return list(map(_with_records, value)) if isinstance(value, list) else value
