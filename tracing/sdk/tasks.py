"""`tracing.task` and `tracing.score`, for an agent on any framework.

A task can wrap a block, a function or a stream. A web server may read each chunk of a stream in a different thread or
context, so the task is made current again for every chunk.
"""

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
from traceback import format_exception
from types import TracebackType
from typing import Any, Self, TypeVar, cast
from uuid import UUID

from opentelemetry import context, trace

from ...core.backend import current_backend
from ...core.errors import CheckreinError, describe_exception, without_header_values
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
MAX_ID_LENGTH = 256  # a longer or multi-line value is taken for a message, not an id
F = TypeVar("F", bound=Callable[..., Any])
UNRECORDED_ARGUMENTS = ("self", "cls", "deps")


class TracedTask:
    """Record one top-level call of an agent. Use it as a context manager (`with` or `async with`) or a decorator.

    A task starts a new trace, with a link to the span that was current. A task started inside another task is a step of
    that task. As a decorator, it records the function's arguments as the input and its result as the output. In a
    `with` block, set `output` before the block ends.

    Args:
        name: The agent's name, by which reports group tasks.
        input: What the agent was asked. It may be any value, and is stored as text or JSON.
        user: The user's id. The default is the `user` field of `input`, or the decorated function's `user` argument.
        conversation: The conversation's id, with the same defaults as `user`.
        metadata: Your own key-value pairs, which reports can filter and group by.
        release: The release that serves this task. Set it if one process runs several releases, as with a feature flag.

    Attributes:
        output: The agent's answer, which is recorded when the task ends.
        trace_id: The id of the task's trace.
    """

    def __init__(
        self,
        name: str,
        *,
        input: Any = None,
        user: str | None = None,
        conversation: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        release: str | None = None,
    ) -> None:
        if callable(name):
            raise CheckreinError('`task` needs the agent\'s name. Write @tracing.task("NAME"), with parentheses.')
        self.name, self.input, self.user, self.conversation, self.metadata = name, input, user, conversation, metadata
        self.release = release
        self.output: Any = None
        self.status = "completed"
        self.span: trace.Span = trace.INVALID_SPAN
        self.resumed_trace_id: str | None = None  # set on a resume: the task adds a new top span to this trace
        self._streaming = False

    @property
    def trace_id(self) -> str:
        """The trace's id, as 32 hex digits. It is all zeros until the task starts."""
        return f"{self.span.get_span_context().trace_id:032x}"

    def __enter__(self) -> Self:
        self._outside = context.get_current()
        self.begin()
        context.attach(self.context)
        self._generator = task_context.enter_generator_block(sys._getframe(1), self._outside, self.context)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        task_context.exit_generator_block(self._generator)
        # A generator may exit the block in a different context than it entered, where `detach` would fail.
        if context.get_current() is self.context:
            context.attach(self._outside)
        if error or not self._streaming:
            self.end(error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.__exit__(kind, error, traceback)

    def __call__(self, function: F) -> F:
        """Decorate `function`, so that each call of it is a new task with the same name and labels."""

        def task_for(input: Any, user: str | None = None, conversation: str | None = None) -> TracedTask:
            user, conversation = self.user or user, self.conversation or conversation
            return TracedTask(
                self.name,
                input=input,
                user=user,
                conversation=conversation,
                metadata=self.metadata,
                release=self.release,
            )

        return _wrap_in_tasks(function, task_for)

    def stream(self, chunks: Any) -> Any:
        """Keep the task open until an iterable is exhausted, and record its chunks as the output.

        Args:
            chunks: A sync or async iterable.

        Returns:
            A generator of the same kind, which yields the same chunks. Iterate over it in place of `chunks`.
        """

        self._streaming = True
        return _wrap_stream(self, chunks)

    def begin(self) -> None:
        """Start the task's span and set `self.context`, without making that context current."""
        outer, observation, sdk = active_task(), current_observation(), tracer_setup()
        if outer is None and observation is None:
            skip_task_if_loading()
        outer_labels = outer.inherited if outer else _outermost_attributes()
        inherited = _label_attributes(**labels_in([self.input])) | outer_labels | self._own_attributes()
        parent, links = context.get_current(), []
        if outer is None and (around := trace.get_current_span().get_span_context()).is_valid:
            parent, links = trace.set_span_in_context(trace.INVALID_SPAN), [trace.Link(around)]
        attributes = inherited | {names.OPERATION: "invoke_agent"}
        attributes |= content_attributes(names.INPUT, names.INPUT_TYPE, self.input)
        self.span = sdk.tracer.start_span(f"invoke_agent {self.name}", parent, attributes=attributes, links=links)
        if self.resumed_trace_id and self.span.is_recording():  # the SDK takes a trace id only from a parent
            self.span._context = _with_trace_id(self.span.get_span_context(), self.resumed_trace_id)  # type: ignore[attr-defined]
        collected = outer.collected if outer else observation.spans if observation else None
        active = ActiveTask(self.span, outer.backend if outer else current_backend(), inherited, collected)
        if outer:
            active.counters, active.shared = outer.counters, outer.shared
        sdk.recorder.track(self.span, active)
        self.context = active.in_context(trace.set_span_in_context(self.span, parent))

    def end(self, error: BaseException | None = None) -> None:
        """Record the status and the output, and end the task's span. A second call does nothing."""
        if not self.span.is_recording():
            return
        if isinstance(error, Exception):
            self.status = "failed"
            mark_failed(self.span, error)
            texts = {"exception.message": str(error), "exception.stacktrace": "".join(format_exception(error))}
            self.span.record_exception(error, {key: without_header_values(text) for key, text in texts.items()})
        elif error:
            self.status = "stopped"  # cancelled, interrupted, or a stream that was closed early
        output = content_attributes(names.OUTPUT, names.OUTPUT_TYPE, self.output)
        self.span.set_attributes({names.STATUS: self.status} | output)
        self.span.end()

    def _own_attributes(self) -> Attributes:
        metadata = metadata_attributes(self.metadata or {})
        release = {names.RELEASE: str(self.release)} if self.release else {}
        return metadata | release | _label_attributes(self.name, self.user, self.conversation)


def _label_attributes(agent: str | None = None, user: str | None = None, conversation: str | None = None) -> Attributes:
    labels = without_none({names.AGENT: agent, names.USER: user, names.CONVERSATION: conversation})
    return {key: str(value) for key, value in labels.items()}


def _with_trace_id(own: trace.SpanContext, trace_id: str) -> trace.SpanContext:
    return trace.SpanContext(int(trace_id, 16), own.span_id, False, own.trace_flags, own.trace_state)


def mark_failed(span: trace.Span, error: BaseException) -> None:
    """Set a span's status to error, with the exception's type and message."""
    span.set_status(trace.StatusCode.ERROR, describe_exception(error))
    span.set_attribute(names.ERROR_TYPE, getattr(error, "error_type", type(error).__name__))


def set_task_attributes(attributes: Attributes) -> None:
    """Set attributes on the current task's span, and on every span that starts in the task from now on."""
    if active := active_task():
        active.inherited.update(attributes)
        if active.span.is_recording():
            active.span.set_attributes(attributes)


def score(
    name: str,
    value: float,
    *,
    range: tuple[float, float] | None = None,
    trace_id: str | None = None,
    conversation: str | None = None,
    comment: str | None = None,
) -> None:
    """Record a score for the current task, or for an earlier trace or a whole conversation.

    The score is sent in the background. Reports use the latest score of each name.

    Args:
        name: The score's name, such as "thumbs_up".
        value: A finite number. True is 1, and False is 0.
        range: The lowest and the highest possible value, such as (1, 5).
        trace_id: The trace to score, as 32 hex digits. The default is the current trace, unless `conversation` is
            given.
        conversation: The id of the conversation to score.
        comment: Text to store with the score.

    Raises:
        CheckreinError: The name, value, range or trace id is invalid, or there is no trace or conversation to score.
    """
    active = active_task()
    if trace_id is None and conversation is None:
        current = (active.span if active else trace.get_current_span()).get_span_context()
        if active and not current.is_valid:
            return  # OTEL_SDK_DISABLED is set
        trace_id = f"{current.trace_id:032x}" if current.is_valid else None
    try:
        number = float(value)
    except (TypeError, ValueError) as error:
        raise CheckreinError(f"The score {name!r} is {value!r}. Give a number, True or False.") from error
    scored = Score(name, number, trace_id, conversation and str(conversation), comment=comment).within(range)
    score_outbox(active.backend if active else current_backend()).put(scored)


def _outermost_attributes() -> Attributes:
    """Return the span attributes for a task that is not inside another: its purpose, and the `env` setting."""
    env = os.environ.get("CHECKREIN_ENV") or current_workspace().settings.env
    return without_none({names.PURPOSE: names.PRODUCTION, names.ENV: env}) | purpose_attributes()


def _wrap_in_tasks(function: F, task_for: Callable[..., TracedTask]) -> F:
    """Wrap `function` so that each call is a task, which records the call's arguments and result."""
    signature = inspect.signature(function)

    def new_task(args: tuple[Any, ...], kwargs: dict[str, Any]) -> TracedTask:
        given = signature.bind(*args, **kwargs).arguments
        recorded = {name: value for name, value in given.items() if name not in UNRECORDED_ARGUMENTS}
        ids = labels_in([recorded, *recorded.values()])
        return task_for(next(iter(recorded.values())) if len(recorded) == 1 else recorded or None, **ids)

    def call(*args: Any, **kwargs: Any) -> Any:
        with new_task(args, kwargs) as task:
            return _record_result(task, function(*args, **kwargs))

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        with new_task(args, kwargs) as task:
            return _record_result(task, await function(*args, **kwargs))

    def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        (task := new_task(args, kwargs)).begin()
        return (yield from _stream(task, function(*args, **kwargs)))

    async def generate_async(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        (task := new_task(args, kwargs)).begin()
        async with aclosing(_stream_async(task, function(*args, **kwargs))) as chunks:
            async for chunk in chunks:
                yield chunk

    wrappers: list[tuple[Callable[[Any], bool], Callable[..., Any]]] = [
        (inspect.isasyncgenfunction, generate_async),
        (inspect.isgeneratorfunction, generate),
        (inspect.iscoroutinefunction, call_async),
    ]
    return cast(F, functools.wraps(function)(next((wrap for fits, wrap in wrappers if fits(function)), call)))


def _wrap_stream(task: TracedTask, chunks: Any) -> Any:
    return _stream_async(task, chunks) if isinstance(chunks, AsyncIterable) else _stream(task, chunks)


def _record_result(task: TracedTask, result: Any) -> Any:
    """Record a function's `result` as the task's output, and return the value to give to the function's caller.

    A generator or a streamed response is wrapped, so that the task stays open until the stream ends.
    """
    if inspect.isgenerator(result) or inspect.isasyncgen(result):
        return task.stream(result)
    if hasattr(result, "body_iterator"):  # Starlette's and FastAPI's streamed response
        result.body_iterator = task.stream(result.body_iterator)
    else:
        task.output = result
    return result


def _stream(task: TracedTask, chunks: Iterable[Any]) -> Generator[Any, Any, Any]:
    with _collect_chunks(task) as seen:
        iterator, sent = iter(chunks), None
        try:
            while True:
                with _activate(task):
                    chunk = next(iterator) if sent is None else cast(Any, iterator).send(sent)
                seen.append(chunk)
                sent = yield chunk
        except StopIteration as end:
            return end.value
        finally:
            with _activate(task):
                getattr(iterator, "close", lambda: None)()


async def _stream_async(task: TracedTask, chunks: AsyncIterable[Any]) -> AsyncGenerator[Any, None]:
    with _collect_chunks(task) as seen:
        iterator = aiter(chunks)
        try:
            while True:
                with _activate(task):
                    chunk = await anext(iterator)
                seen.append(chunk)
                yield chunk
        except StopAsyncIteration:
            return
        finally:
            if hasattr(iterator, "aclose"):
                with _activate(task):
                    await iterator.aclose()


@contextmanager
def _activate(task: TracedTask) -> Iterator[None]:
    """Make the task's context current while one chunk is produced."""
    outside = context.get_current()
    context.attach(task.context)
    try:
        yield
    finally:
        task.context = context.get_current()  # the stream may be inside a span of its own between chunks
        context.attach(outside)


@contextmanager
def _collect_chunks(task: TracedTask) -> Iterator[list[Any]]:
    """Yield a list to which the caller appends a stream's chunks, and end the task when the block exits.

    The chunks become the task's output, unless `task.output` is already set.
    """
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


def labels_in(records: Iterable[Any]) -> dict[str, str]:
    """Return the `user` and `conversation` ids found in `records`, which are pydantic models, dataclasses or dicts.

    If several records have the same field, the first one's value is used.
    """
    found: dict[str, str] = {}
    for record in records:
        for name in LABELS:
            if name not in found and (value := _as_id(_field(record, name))):
                found[name] = value
    return found


def _as_id(value: Any) -> str | None:
    """Convert a value to a user or conversation id. Return None if it does not look like an id.

    For an object, such as the signed-in user, its `id` field is used.
    """
    if not isinstance(value, str | int | UUID):
        value = _field(value, "id") or getattr(value, "__dict__", {}).get("id")
    if isinstance(value, bool) or not isinstance(value, str | int | UUID):
        return None
    text = str(value)
    return text if len(text) <= MAX_ID_LENGTH and "\n" not in text else None


def _field(record: Any, name: str) -> Any:
    """Return a field of a dict, a dataclass or a pydantic model.

    Other objects are not inspected, because the `user` property of a web framework's request may raise or run a query.
    """
    if isinstance(record, dict):
        return record.get(name)
    is_record = dataclasses.is_dataclass(record) or hasattr(type(record), "model_fields")
    return getattr(record, name, None) if is_record else None
