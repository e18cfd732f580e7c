"""The building blocks of strategies, beyond the methods of `Scope`."""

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
    """Add a user message to the conversation. The trace marks it as written by the harness.

    Args:
        scope: The scope whose conversation gets the message.
        text: The message.
    """
    # `HistoryView` takes the last user message that it first sees as the task's input, so update it before appending.
    scope.state(HistoryView).reset_if_rewritten(scope.request())
    scope.messages.append(Inserted(role="user", content=text))


async def draft(scope: Scope, instruction: str) -> str:
    """Give the model an instruction, and run the loop for a result that is not the final answer.

    The text is not streamed, and does not have to fit the agent's `output`.

    Args:
        scope: The scope whose conversation to continue.
        instruction: The message to add first.

    Returns:
        The text of the model's last reply.
    """
    tell(scope, instruction)
    saved = scope.on_text, scope.output, scope.is_drafting
    scope.on_text, scope.output, scope.is_drafting = None, None, True
    try:
        return await react(scope)
    finally:
        scope.on_text, scope.output, scope.is_drafting = saved


async def decide(scope: Scope, question: str, form: type[M]) -> M:
    """Ask the model a question about the conversation, without tools and without changing the conversation.

    Args:
        scope: The scope whose conversation the model sees.
        question: The question. It should say what JSON to reply with.
        form: A pydantic model class for the answer.

    Returns:
        An instance of `form`.

    Raises:
        BadOutputError: If the answer is still invalid after two repair attempts.
    """
    branch = scope.branch()
    branch.offer_only([])
    branch.output = form
    tell(branch, question)
    return cast(M, await run_strategy(branch, react))


async def parallel(work: Iterable[Awaitable[T]]) -> list[T]:
    """Await several pieces of work at once. Give each one its own branch.

    All of them finish before any error is raised, so no write is left half done.

    Args:
        work: The awaitables.

    Returns:
        Their results, in the same order.
    """
    results = await asyncio.gather(*work, return_exceptions=True)
    raise_most_severe(results)
    return cast(list[T], results)


def stream_answer(scope: Scope, text: str) -> str:
    """Pass a complete answer to the `on_text` callback, and return it.

    Use this for an answer that was not streamed while the model wrote it, such as the winner of a vote.
    """
    if scope.on_text:
        scope.on_text(text)
    return text
