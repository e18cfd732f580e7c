"""Keeps track of the handlers that are active in the current context, and passes each model call through them."""

import atexit
import functools
import logging
import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from opentelemetry.context import Context

from ...protocols import PROTOCOLS, WireProtocol, parse_body, protocol_for
from ...span import Attributes
from .calls import CallHandler, Forward, HttpCall, HttpReply, ReplyWatcher
from .urls import public_url

logger = logging.getLogger("checkrein")

_FRAMING_HEADERS = ("content-length", "content-encoding", "transfer-encoding")

Recorder = Callable[[HttpCall, Attributes, Context | None], ReplyWatcher | None]


@dataclass
class _Bypass:
    """Whether the HTTP hooks are turned off by `bypass_hooks`.

    An asyncio task that starts inside a `bypass_hooks` block copies the context, and so shares this object. The object
    is mutable so that leaving the block turns the hooks back on for that asyncio task too.
    """

    is_active: bool = True


@dataclass(frozen=True, eq=False)
class _Handlers:
    """The handlers set by the enclosing `handling` blocks, and the extra protocols that they asked to receive."""

    functions: tuple[CallHandler, ...] = ()
    protocols: tuple[WireProtocol, ...] = ()


_NO_HANDLERS = _Handlers()
_context_handlers: ContextVar[_Handlers | None] = ContextVar("call_handlers", default=None)
_process_handlers: list[_Handlers] = []
_bypass: ContextVar[_Bypass | None] = ContextVar("bypass_hooks", default=None)
_recorder: Recorder | None = None


@contextmanager
def handling(
    handler: CallHandler, *, whole_process: bool = False, protocols: Iterable[WireProtocol] = ()
) -> Iterator[None]:
    """Pass the model calls of the block through `handler`. Call `install_hooks` first.

    Handlers run in the order in which their blocks were entered, until one answers. The recorder comes last. It
    records the call with the handlers' changes, whether a handler or the provider answers it.

    Args:
        handler: The handler.
        whole_process: Also apply the block's handlers to threads that were started without the caller's context.
        protocols: More protocols to recognize in the block. Their calls reach the handlers, and are not recorded.
    """
    outer = _context_handlers.get() or _NO_HANDLERS
    handlers = _Handlers((*outer.functions, handler), (*outer.protocols, *protocols))
    token = _context_handlers.set(handlers)
    if whole_process:
        _process_handlers.append(handlers)
    try:
        yield
    finally:
        _context_handlers.reset(token)
        if whole_process:
            _process_handlers.remove(handlers)


@contextmanager
def bypass_hooks() -> Iterator[None]:
    """Hide the block's HTTP calls from every handler and from the recorder."""
    bypass = _Bypass()
    token = _bypass.set(bypass)
    try:
        yield
    finally:
        bypass.is_active = False
        _bypass.reset(token)


def set_recorder(recorder: Recorder) -> None:
    """Set the function that starts recording each model call, after the handlers have seen the call.

    It receives the call, and any span attributes and parent context that the handlers set.
    """
    global _recorder
    _recorder = recorder


def is_hooked(url: str) -> bool:
    """Return whether a POST to `url` may be a model call that the handlers must see.

    The hooks check this first, so that they never read the body of any other request.
    """
    bypass = _bypass.get()
    return not (bypass and bypass.is_active) and (_has_model_path(url.partition("?")[0]) or bool(_extra_protocol(url)))


def read_call(url: str, content: object) -> HttpCall | None:
    """Parse a POST of `content` to `url` as a model call. Return None if it is not one."""
    if isinstance(content, str):
        content = content.encode(errors="replace")
    if not isinstance(content, bytes | bytearray | memoryview):
        return None
    try:
        url, body = public_url(url), parse_body(bytes(content))
        protocol = (protocol_for(url, body) or _extra_protocol(url)) if isinstance(body, dict) else None
    except Exception:
        logger.exception("checkrein could not tell whether a request is a model call")
        return None
    return HttpCall(protocol, url, body) if protocol else None


@functools.lru_cache(maxsize=256)
def _has_model_path(url: str) -> bool:
    return protocol_for(url) is not None


def _current_handlers() -> _Handlers:
    return _context_handlers.get() or next(reversed(_process_handlers), _NO_HANDLERS)


def _extra_protocol(url: str) -> WireProtocol | None:
    path = url.partition("?")[0].rstrip("/")
    return next((protocol for protocol in _current_handlers().protocols if protocol.matches(path)), None)


class HttpExchange:
    """One model call in progress. Creating it runs the handlers.

    An HTTP library's hook then sends `call` to the provider, or uses `reply` if a handler has answered. The hook
    reports the response by calling `start`, `feed` and `end`.

    Attributes:
        call: The call, with any changes that the handlers made.
        reply: A handler's answer, or None if the call goes to the provider.
    """

    def __init__(self, call: HttpCall) -> None:
        self.call = call
        self.reply: HttpReply | None = None
        self._watchers: list[ReplyWatcher] = []
        self._forwards: list[Forward] = []
        try:
            attributes, parent = self._run_handlers()
        except BaseException as error:
            self.end(error)
            raise
        try:
            if _recorder and call.protocol in PROTOCOLS and (watcher := _recorder(self.call, attributes, parent)):
                self._watchers.insert(0, watcher)
        except Exception:
            logger.exception("checkrein could not record a model call")
        _open_exchanges.add(self)

    def _run_handlers(self) -> tuple[Attributes, Context | None]:
        attributes: Attributes = {}
        parent = None
        for handler in _current_handlers().functions:
            if (decision := handler(self.call)) is None:
                continue
            attributes.update(decision.attributes)
            parent = parent if decision.parent is None else decision.parent
            if isinstance(decision, HttpReply):
                self.reply = decision
                break
            self.call = decision.call
            self._forwards.append(decision)
            if decision.watcher:
                self._watchers.insert(0, decision.watcher)
        return attributes, parent

    @property
    def is_watched(self) -> bool:
        """Whether any `ReplyWatcher` is still waiting for the reply."""
        return bool(self._watchers)

    @property
    def needs_review(self) -> bool:
        """Whether a handler wants to see the provider's whole reply before the application does.

        If so, the hook must pass that reply to `review`, and give the result to the application.
        """
        return self.reply is None and any(forward.review for forward in self._forwards)

    def review(self, status: int, headers: Mapping[str, str], body: bytes) -> HttpReply:
        """Pass the provider's whole, decompressed reply to the handlers. Return the reply to give the application."""
        self.start(status, headers)
        self.feed(body)
        self.end()
        kept = {name.lower(): value for name, value in headers.items() if name.lower() not in _FRAMING_HEADERS}
        reply = HttpReply(body, status, kept.pop("content-type", ""), kept)
        for forward in reversed(self._forwards):
            reply = (forward.review and forward.review(reply)) or reply
        return reply

    @contextmanager
    def sending(self) -> Iterator[None]:
        """Wrap the code that sends the request.

        If that code uses another hooked HTTP library, the call is not intercepted a second time.
        """
        try:
            with bypass_hooks(), ExitStack() as stack:
                for forward in self._forwards:
                    if forward.within:
                        stack.enter_context(forward.within())
                yield
        except BaseException as error:
            self.end(error)
            raise

    def start(self, status: int, headers: Mapping[str, str]) -> None:
        """Pass the reply's status and headers to each `ReplyWatcher`."""
        headers = {name.lower(): value for name, value in headers.items()}
        for watcher in self._watchers:
            _call_safely(watcher.on_start, status, headers)

    def feed(self, chunk: bytes) -> None:
        """Pass the next decompressed part of the reply's body to each `ReplyWatcher`."""
        if chunk:
            for watcher in self._watchers:
                _call_safely(watcher.on_chunk, chunk)

    def end(self, error: BaseException | None = None) -> None:
        """Tell each `ReplyWatcher` that the call has ended. Calling this again does nothing."""
        watchers, self._watchers = self._watchers, []
        for watcher in watchers:
            _call_safely(watcher.on_end, None if isinstance(error, GeneratorExit) else error)

    def __del__(self) -> None:
        self.end()


def _call_safely(method: Callable[..., None], *arguments: object) -> None:
    try:
        method(*arguments)
    except Exception:
        logger.exception("checkrein could not read the reply to a model call")


_open_exchanges: weakref.WeakSet[HttpExchange] = weakref.WeakSet()


def _end_open_exchanges() -> None:
    for exchange in list(_open_exchanges):
        exchange.end()


def _forget_open_exchanges() -> None:
    """In a child process after `os.fork`, forget the calls that were in progress. The parent process records them."""
    for exchange in list(_open_exchanges):
        exchange._watchers = []


atexit.register(_end_open_exchanges)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_open_exchanges)
