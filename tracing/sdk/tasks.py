"""Finding a task's user and conversation in what it was given, such as a web route's request model."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import os
import sys
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Generator,
    Iterable,
    Iterator,
    Mapping,
)
from contextlib import aclosing, contextmanager
from types import TracebackType
from typing import Any, Self, TypeVar, cast
from uuid import UUID

from opentelemetry import context, trace

from ...core.backend import current_backend
from ...core.errors import CheckreinError, describe_exception
from ...core.import_state import skip_task_if_loading
from ...core.workspace import current_workspace
from .. import names
from ..genai import content_attributes, metadata_attributes, without_none
from ..scores import Score
from ..span import Attributes
from . import task_context
from .delivery import score_outbox
from .observation import current_observation, purpose_attributes
from .provider import tracer_setup
from .task_context import ActiveTask, active_task

LABELS = ("user", "conversation")
MAX_ID_LENGTH = 256  # a longer value, or one of several lines, is a message or a transcript


def labels_in(holders: Iterable[Any]) -> dict[str, str]:
    """Return the ids in the fields `user` and `conversation` of models, dataclasses and dicts. The first one wins."""
    found: dict[str, str] = {}
    for holder in holders:
        for name in LABELS:
            if name not in found and (value := _as_id(_field(holder, name))):
                found[name] = value
    return found


def _as_id(value: Any) -> str | None:
    """An object, such as the signed-in user, stands for its `id`."""
    if not isinstance(value, str | int | UUID):
        value = _field(value, "id") or getattr(value, "__dict__", {}).get("id")
    if isinstance(value, bool) or not isinstance(value, str | int | UUID):
        return None
    text = str(value)
    return text if len(text) <= MAX_ID_LENGTH and "\n" not in text else None


def _field(holder: Any, name: str) -> Any:
    """Other objects are not asked: the `user` of a web framework's request may raise, or run a query."""
    if isinstance(holder, dict):
        return holder.get(name)
    is_record = dataclasses.is_dataclass(holder) or hasattr(type(holder), "model_fields")
    return getattr(holder, name, None) if is_record else None


# JOINED: Tasks and scores, for an agent on any framework.


F = TypeVar("F", bound=Callable[..., Any])


class Task:
    """One top-level call of an agent, as a context manager or a decorator. Set `output` before it ends.

    It is a trace of its own, linked to any span that was current. Begun inside another task, it is a step of that one.
    """

    def __init__(
        self,
        name: str,
        *,
        input: Any = None,
        user: str | None = None,
        conversation: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        self.name, self.input, self.user, self.conversation, self.metadata = name, input, user, conversation, metadata
        self.output: Any = None
        self.status = "completed"
        self.span: trace.Span = trace.INVALID_SPAN
        self.resumed_trace_id: str | None = None  # the id of a trace that this task goes on with, under a new top span
        self._streaming = False

    @property
    def trace_id(self) -> str:
        return f"{self.span.get_span_context().trace_id:032x}"

    def __enter__(self) -> Self:
        self._outside = context.get_current()
        self.begin()
        context.attach(self.context)
        self._generator = task_context.enter_generator_block(sys._getframe(1), self._outside, self.context)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        task_context.exit_generator_block(self._generator)
        # A generator may leave the block in another context than it entered, where `detach` would fail.
        if context.get_current() is self.context:
            context.attach(self._outside)
        if error or not self._streaming:
            self.end(error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.__exit__(kind, error, traceback)

    def __call__(self, function: F) -> F:

        def task_for(input: Any, user: str | None = None, conversation: str | None = None) -> Task:
            user, conversation = self.user or user, self.conversation or conversation
            return Task(self.name, input=input, user=user, conversation=conversation, metadata=self.metadata)

        return as_tasks(function, task_for)

    def stream(self, chunks: Any) -> Any:
        """Keep the task open until a sync or async iterable ends, and record its chunks as the output."""

        self._streaming = True
        return followed(self, chunks)

    def begin(self) -> None:
        outer, observation, sdk = active_task(), current_observation(), tracer_setup()
        if outer is None and observation is None:
            skip_task_if_loading()
        around_labels = outer.inherited if outer else _outermost_attributes()
        inherited = _label_attributes(**labels_in([self.input])) | around_labels | self._own_attributes()
        parent, links = context.get_current(), []
        if outer is None and (around := trace.get_current_span().get_span_context()).is_valid:
            parent, links = trace.set_span_in_context(trace.INVALID_SPAN), [trace.Link(around)]
        attributes = inherited | {names.OPERATION: "invoke_agent"}
        attributes |= content_attributes(names.INPUT, names.INPUT_TYPE, self.input)
        self.span = sdk.tracer.start_span(f"invoke_agent {self.name}", parent, attributes=attributes, links=links)
        if self.resumed_trace_id and self.span.is_recording():  # the SDK takes a trace id only from a parent
            self.span._context = _in_trace(self.span.get_span_context(), self.resumed_trace_id)  # type: ignore[attr-defined]
        collected = outer.collected if outer else observation.spans if observation else None
        recording = ActiveTask(self.span, outer.backend if outer else current_backend(), inherited, collected)
        if outer:
            recording.counters, recording.shared = outer.counters, outer.shared
        sdk.recorder.follow(self.span, recording)
        self.context = recording.in_context(trace.set_span_in_context(self.span, parent))

    def end(self, error: BaseException | None = None) -> None:
        if not self.span.is_recording():
            return
        if isinstance(error, Exception):
            self.status = "failed"
            mark_failed(self.span, error)
            self.span.record_exception(error)
        elif error:
            self.status = "stopped"  # cancelled, interrupted, or a stream that its reader left
        output = content_attributes(names.OUTPUT, names.OUTPUT_TYPE, self.output)
        self.span.set_attributes({names.STATUS: self.status} | output)
        self.span.end()

    def _own_attributes(self) -> Attributes:
        metadata = metadata_attributes(self.metadata or {})
        return metadata | _label_attributes(self.name, self.user, self.conversation)


def _label_attributes(agent: str | None = None, user: str | None = None, conversation: str | None = None) -> Attributes:
    labels = without_none({names.AGENT: agent, names.USER: user, names.CONVERSATION: conversation})
    return {key: str(value) for key, value in labels.items()}


def _in_trace(own: trace.SpanContext, trace_id: str) -> trace.SpanContext:
    return trace.SpanContext(int(trace_id, 16), own.span_id, False, own.trace_flags, own.trace_state)


def mark_failed(span: trace.Span, error: BaseException) -> None:
    span.set_status(trace.StatusCode.ERROR, describe_exception(error))
    span.set_attribute(names.ERROR_TYPE, getattr(error, "error_type", type(error).__name__))


def set_task_attributes(attributes: Attributes) -> None:
    """Put attributes on the current task, and on the spans that begin in it from now on."""
    if recording := active_task():
        recording.inherited.update(attributes)
        if recording.span.is_recording():
            recording.span.set_attributes(attributes)


def score(
    name: str,
    value: float,
    *,
    range: tuple[float, float] | None = None,
    trace_id: str | None = None,
    conversation: str | None = None,
    comment: str | None = None,
) -> None:
    """Give a score to the current task, or at any later time to a trace or a whole conversation.

    `range` is its lowest and highest possible value, such as (1, 5).
    """
    recording = active_task()
    if trace_id is None and conversation is None:
        current = (recording.span if recording else trace.get_current_span()).get_span_context()
        if recording and not current.is_valid:
            return  # OTEL_SDK_DISABLED is set
        trace_id = f"{current.trace_id:032x}" if current.is_valid else None
    try:
        number = float(value)
    except (TypeError, ValueError) as error:
        raise CheckreinError(f"The score {name!r} is {value!r}. Give a number, True or False.") from error
    scored = Score(name, number, trace_id, conversation and str(conversation), comment=comment).within(range)
    score_outbox(recording.backend if recording else current_backend()).put(scored)


def _outermost_attributes() -> Attributes:
    env = os.environ.get("CHECKREIN_ENV") or current_workspace().settings.env
    return without_none({names.PURPOSE: names.PRODUCTION, names.ENV: env}) | purpose_attributes()


# JOINED: Tasks around functions and streams.
# JOINED:
# JOINED: A web server may take each chunk of a stream in another thread or context, so the task is made current for e
# JOINED: ach one.


_UNRECORDED = ("self", "cls", "deps")


def as_tasks(function: F, task_for: Callable[..., Task]) -> F:
    """Make each call of `function` a task that records its arguments and its result."""
    signature = inspect.signature(function)

    def new_task(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Task:
        given = signature.bind(*args, **kwargs).arguments
        recorded = {name: value for name, value in given.items() if name not in _UNRECORDED}
        ids = labels_in([recorded, *recorded.values()])
        return task_for(next(iter(recorded.values())) if len(recorded) == 1 else recorded or None, **ids)

    def call(*args: Any, **kwargs: Any) -> Any:
        with new_task(args, kwargs) as task:
            return _finish(task, function(*args, **kwargs))

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        with new_task(args, kwargs) as task:
            return _finish(task, await function(*args, **kwargs))

    def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        (task := new_task(args, kwargs)).begin()
        return (yield from _follow(task, function(*args, **kwargs)))

    async def generate_async(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        (task := new_task(args, kwargs)).begin()
        async with aclosing(_follow_async(task, function(*args, **kwargs))) as chunks:
            async for chunk in chunks:
                yield chunk

    wrappers: list[tuple[Callable[[Any], bool], Callable[..., Any]]] = [
        (inspect.isasyncgenfunction, generate_async),
        (inspect.isgeneratorfunction, generate),
        (inspect.iscoroutinefunction, call_async),
    ]
    return cast(F, functools.wraps(function)(next((wrap for fits, wrap in wrappers if fits(function)), call)))


def followed(task: Task, chunks: Any) -> Any:
    return _follow_async(task, chunks) if isinstance(chunks, AsyncIterable) else _follow(task, chunks)


def _finish(task: Task, result: Any) -> Any:
    if inspect.isgenerator(result) or inspect.isasyncgen(result):
        return task.stream(result)
    if hasattr(result, "body_iterator"):  # Starlette's and FastAPI's streamed response
        result.body_iterator = task.stream(result.body_iterator)
    else:
        task.output = result
    return result


def _follow(task: Task, chunks: Iterable[Any]) -> Generator[Any, Any, Any]:
    with _until_the_end(task) as seen:
        iterator, sent = iter(chunks), None
        try:
            while True:
                with _current(task):
                    chunk = next(iterator) if sent is None else cast(Any, iterator).send(sent)
                seen.append(chunk)
                sent = yield chunk
        except StopIteration as end:
            return end.value
        finally:
            with _current(task):
                getattr(iterator, "close", lambda: None)()


async def _follow_async(task: Task, chunks: AsyncIterable[Any]) -> AsyncGenerator[Any, None]:
    with _until_the_end(task) as seen:
        iterator = aiter(chunks)
        try:
            while True:
                with _current(task):
                    chunk = await anext(iterator)
                seen.append(chunk)
                yield chunk
        except StopAsyncIteration:
            return
        finally:
            if hasattr(iterator, "aclose"):
                with _current(task):
                    await iterator.aclose()


@contextmanager
def _current(task: Task) -> Iterator[None]:
    outside = context.get_current()
    context.attach(task.context)
    try:
        yield
    finally:
        task.context = context.get_current()  # the stream may be inside a span of its own between chunks
        context.attach(outside)


@contextmanager
def _until_the_end(task: Task) -> Iterator[list[Any]]:
    seen: list[Any] = []
    error = None
    try:
        yield seen
    except BaseException as raised:
        error = raised
        raise
    finally:
        if task.output is None:
            if all(isinstance(chunk, bytes) for chunk in seen):
                seen = [b"".join(seen).decode(errors="replace")]
            task.output = "".join(seen) if all(isinstance(chunk, str) for chunk in seen) else seen
        task.end(error)
