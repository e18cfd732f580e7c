"""The messages between the evaluation's process and a trial process, and the pipe that carries them.

An *exchange* is either one request with its reply, or all the messages of one trial. Each message carries the number of
its exchange. A trial's messages come in this order:

    evaluation:     Begin         Go             UserSaid                        End
    trial process:        Ready      UserWanted           ...  Answered              Ready
"""

import pickle
import struct
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, Any

from ....core.errors import CheckreinError, describe_exception
from ....core.wire import error_names, rebuild_error
from ....versions import Prompt
from ...datasets.dataset import Case
from ..target import VersionSpec

_HEADER = struct.Struct(">QQ")  # the exchange's number, and the size of the pickled message


@dataclass(frozen=True)
class Load:
    """A request to import the target, the setup and the stand-ins. The reply is a `Loaded`."""

    target: str
    setup: str | None
    allow: list[str]
    stand_ins: dict[str, str]


@dataclass(frozen=True)
class Loaded:
    packages: dict[str, str]


@dataclass(frozen=True)
class Bind:
    """A request to check that the target can run as `version`. The reply is a `Bound`."""

    key: int  # the same for all trials of this version
    version: VersionSpec
    cases: list[Case]


@dataclass(frozen=True)
class Bound:
    """The reply to a `Bind` request.

    The trial process has built a `BoundTarget`. This message carries those of its fields that the evaluation's process
    needs.
    """

    name: str
    is_agent: bool
    prompt: Prompt | None
    as_written: Prompt | None
    settings: Any


@dataclass(frozen=True)
class Begin:
    """A request to start a trial by running its setup. `bind.cases` holds only that trial's case."""

    bind: Bind
    run: str | None
    number: int


@dataclass(frozen=True)
class Ready:
    """The trial process's reply that a trial's setup has run (after `Begin`), or has cleaned up (after `End`)."""


@dataclass(frozen=True)
class Go:
    has_simulated_user: bool


@dataclass(frozen=True)
class UserWanted:
    """The trial process's request for the simulated user's next message. `outputs` has the target's answers so far."""

    trace_id: int
    outputs: list[Any]


@dataclass(frozen=True)
class UserSaid:
    message: Any  # None ends the conversation


@dataclass(frozen=True)
class Cancel:
    """Stop the target. The reply is an `Answered`."""


@dataclass(frozen=True)
class Answered:
    outputs: list[Any]  # each as `values.pack_answer` returns it
    latency_ms: float
    stalled_ms: float | None
    failure: str | None
    is_outage: bool
    asked: bool  # whether the target asked for the prompt under test
    called: list[str]  # the models that the version's overrides have seen
    changed_requests: bool


@dataclass(frozen=True)
class End:
    """A request to clean up a trial's setup, sent once the trial has been scored. The reply is a `Ready`."""


@dataclass(frozen=True)
class Inspect:
    """A scorer's request to call a method of a trial's `deps`, or of an object that came from it."""

    trial: int
    handle: int  # 0 is the `deps` value itself
    method: str | None = None  # None asks for the object itself
    arguments: tuple[Any, ...] = ()
    named: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Raised:
    """The reply that is sent in place of the usual one when handling a message raised an exception."""

    kind: str  # the names of a `CheckreinError`'s classes, or the name of any other exception
    text: str
    is_ours: bool

    @classmethod
    def of(cls, error: BaseException) -> "Raised":
        if isinstance(error, CheckreinError):
            return cls(error_names(error), str(error), True)
        return cls(type(error).__name__, str(error), False)

    def error(self) -> Exception:
        """Rebuild the exception that the other process raised, with the same class name and message.

        Unless it is a `CheckreinError`, the class is created here, because the original class may not exist in this
        process.
        """
        if self.is_ours:
            return rebuild_error(self.kind, self.text)
        bases = {kind.__name__: kind for kind in (AttributeError, IndexError, KeyError, StopIteration, TypeError)}
        made: Exception = type(self.kind, (bases.get(self.kind, Exception),), {"__str__": lambda _: self.text})()
        return made


class MessagePipe:
    """Sends messages to the other process over one pipe, and receives its messages over another.

    `send` may be called from any thread.
    """

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing, self._lock = incoming, outgoing, threading.Lock()

    def send(self, exchange: int, message: object) -> None:
        """Send a message. Raise `OSError` or `ValueError` if the pipe is closed."""
        body = pickle.dumps(message)
        with self._lock:
            self._outgoing.write(_HEADER.pack(exchange, len(body)) + body)
            self._outgoing.flush()

    def received(self) -> Iterator[tuple[int, Any]]:
        """Yield `(exchange, message)` until the other process closes its end or dies."""
        while len(header := self._incoming.read(_HEADER.size)) == _HEADER.size:
            exchange, size = _HEADER.unpack(header)
            if len(body := self._incoming.read(size)) < size:
                return
            try:
                message = pickle.loads(body)
            except Exception as error:
                reason = f"A value cannot be passed between processes ({describe_exception(error)}). Use plain values."
                message = Raised.of(CheckreinError(reason))
            yield exchange, message
