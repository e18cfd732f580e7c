"""`tracing.retrieval`, which records a search that no instrumentation covers."""

import functools
import inspect
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from types import TracebackType
from typing import Any, Self, TypeVar, cast

from pydantic import BaseModel

from ...core.errors import CheckreinError, warn_once
from ...core.jsontext import to_json, to_text
from .. import names
from ..dialects.documents import RetrievedDocument, to_documents
from ..genai import without_none
from .provider import tracer_setup
from .tasks import UNRECORDED_ARGUMENTS, mark_failed

F = TypeVar("F", bound=Callable[..., Any])


class TracedRetrieval:
    """Record a search and the documents that it found. Use it as a decorator, or in a `with` block.

    As a decorator, it records the function's result as the documents. The query is the argument named `query`, or the
    first argument if none has that name. In a `with` block, set `documents` before the block ends.

    Args:
        name: What is searched, such as an index's name.
        query: What is searched for, in a `with` block.

    Attributes:
        documents: A list, best first. Each item is text, a dict or an object with fields such as `id`, `text` and
            `score`, or a document of LangChain or LlamaIndex.

    Raises:
        CheckreinError: If `name` is not text, or a generator function is decorated.
    """

    def __init__(self, name: str, *, query: Any = None) -> None:
        if not isinstance(name, str):
            raise CheckreinError('A retrieval needs a name. Write it as @tracing.retrieval("help-centre").')
        self.name, self.query = name, query
        self.documents: Any = None

    def __enter__(self) -> Self:
        query = None if self.query is None else to_text(self.query)
        attributes = {names.OPERATION: "retrieval", names.DATA_SOURCE: self.name, names.RETRIEVAL_QUERY: query}
        self._open = ExitStack()
        self._span = self._open.enter_context(
            tracer_setup().tracer.start_as_current_span(f"retrieval {self.name}", attributes=without_none(attributes))
        )
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        with self._open:
            if isinstance(error, Exception):
                mark_failed(self._span, error)
            elif self.documents is not None and self._span.is_recording():
                self._record_documents()

    def __call__(self, function: F) -> F:
        """Decorate `function`, so that each call of it is recorded as a search."""
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise CheckreinError(f"The retrieval {self.name} is a generator. Make it return a list of documents.")
        signature = inspect.signature(function)

        def search_for(args: tuple[Any, ...], kwargs: dict[str, Any]) -> TracedRetrieval:
            given = signature.bind(*args, **kwargs).arguments
            values = [value for name, value in given.items() if name not in UNRECORDED_ARGUMENTS]
            return TracedRetrieval(self.name, query=given.get("query", next(iter(values), None)))

        def call(*args: Any, **kwargs: Any) -> Any:
            with search_for(args, kwargs) as search:
                search.documents = function(*args, **kwargs)
                return search.documents

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            with search_for(args, kwargs) as search:
                search.documents = await function(*args, **kwargs)
                return search.documents

        return cast(F, functools.wraps(function)(call_async if inspect.iscoroutinefunction(function) else call))

    def _record_documents(self) -> None:
        found = list(map(_fields, self.documents)) if isinstance(self.documents, list | tuple) else self.documents
        if (documents := to_documents(to_json(found))) is None:
            warn_once(
                f"The retrieval {self.name} gave a {type(self.documents).__name__} that is not a list of documents, so "
                'none were recorded. Give a list such as [{"id": "refunds", "text": "..."}].'
            )
        else:
            self._span.set_attribute(names.RETRIEVAL_DOCUMENTS, to_json(list(map(_encode, documents))))


def _fields(item: Any) -> Any:
    """Return the fields of a named tuple or a plain object, which JSON would lose. Return any other value unchanged."""
    if hasattr(item, "_asdict"):
        return item._asdict()
    is_plain = hasattr(item, "__dict__") and not isinstance(item, str | Mapping | BaseModel)
    return {name: value for name, value in vars(item).items() if not name.startswith("_")} if is_plain else item


def _encode(document: RetrievedDocument) -> dict[str, Any]:
    fields = {"id": document.id, "score": document.score, "content": document.text}
    return without_none(fields | {"metadata": document.metadata or None})
