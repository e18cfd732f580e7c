"""What strategies are made of, beside the scope's own methods."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Iterable
from typing import TYPE_CHECKING, TypeVar, cast

from ...core.messages import Inserted
from ..context.history import HistoryView
from ..loop import react, run_strategy
from ..requests import raise_most_severe
from ..scope import Scope

if TYPE_CHECKING:
    from pydantic import BaseModel

T = TypeVar("T")
M = TypeVar("M", bound="BaseModel")


def tell(scope: Scope, text: str) -> None:
    """Add a message for the model to the conversation."""
    scope.state(HistoryView).reset_if_rewritten(
        scope.request()
    )  # so that the window does not take this for the task's input
    scope.messages.append(Inserted(role="user", content=text))


async def draft(scope: Scope, instruction: str) -> str:
    """Run the loop for something short of the answer: it is not streamed, and need not fit the agent's `output`."""
    tell(scope, instruction)
    kept = scope.on_text, scope.output, scope.is_drafting
    scope.on_text, scope.output, scope.is_drafting = None, None, True
    try:
        return await react(scope)
    finally:
        scope.on_text, scope.output, scope.is_drafting = kept


async def decide(scope: Scope, question: str, form: type[M]) -> M:
    """The model's answer to a question about the conversation, which stays as it was. No tool is offered."""
    aside = scope.branch()
    aside.offer_only([])
    aside.output = form
    tell(aside, question)
    return cast(M, await run_strategy(aside, react, repair_with=react))


async def parallel(work: Iterable[Awaitable[T]]) -> list[T]:
    """The results in order. None is cut off by another's failure, so no write is left half done."""
    results = await asyncio.gather(*work, return_exceptions=True)
    raise_most_severe(results)
    return cast(list[T], results)


def stream_answer(scope: Scope, text: str) -> str:
    """Stream an answer that was not known to be the answer while it was written."""
    if scope.on_text:
        scope.on_text(text)
    return text
