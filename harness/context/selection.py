"""Select the examples and tools that are most similar to a task's input.

They are selected once per task, so that the provider's prompt cache stays valid.
"""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Callable, Sequence
from typing import Any

from ...core.jsontext import to_json
from ...core.messages import last_message_text, tool_calls
from ..models import ModelError
from ..models.tokens import TOKENS_AROUND_A_MESSAGE
from ..scope import Scope
from .budget import count_tokens, token_budget
from .embeddings import similarities

logger = logging.getLogger("checkrein")


async def choose_examples(scope: Scope) -> None:
    """Select the prompt's examples that are most similar to the task's input.

    The examples and the instructions together must fit in the system prompt's share of the context window. The most
    similar example goes last, so that it is nearest to the input.
    """
    examples, most = scope.prompt.examples, scope.prompt.choose.get("examples")
    if not examples or not most:
        return
    instructions = dataclasses.replace(scope.prompt, examples=[]).opening(scope.variables)

    def size(*texts: str) -> int:
        return sum(2 * TOKENS_AROUND_A_MESSAGE + count_tokens(scope.model, text) for text in texts)

    async def choose() -> list[int]:
        room = token_budget(scope, scope.request(), "system") - size(*(each["content"] for each in instructions))

        def fits(numbers: list[int]) -> bool:
            return sum(size(examples[n].input, examples[n].output) for n in numbers) <= room

        best = await _most_similar(scope, [each.input for each in examples], most, fits)
        return sorted(best) if len(best) == len(examples) else best[::-1]

    # A lenient replay or a fork may give a recorded choice to a version with fewer examples.
    chosen = [examples[n] for n in await scope.recorded("choose examples", choose) if n < len(examples)]
    scope.opening = dataclasses.replace(scope.prompt, examples=chosen).opening(scope.variables)


async def choose_tools(scope: Scope) -> None:
    """Offer the model only the tools that are most similar to the task's input.

    Handoff tools, the tool named by `tool_choice`, and tools already called in the conversation are always offered.
    """
    specs, most = scope.specs, scope.prompt.choose.get("tools")
    if not specs or not most:
        return
    called = (call.name for message in scope.messages for call in tool_calls(message))
    needed = {scope.agent.tool_choice, *scope.transfers, *called}

    async def choose() -> list[str]:
        request = scope.request()
        room = token_budget(scope, request, "tools") - _size_as_json(scope, request.output_schema)

        def fits(numbers: list[int]) -> bool:
            return _size_as_json(scope, [specs[n] for n in sorted(numbers)]) <= room

        texts = [f"{spec.name.replace('_', ' ')}: {spec.description}" for spec in specs]
        given = [n for n, spec in enumerate(specs) if spec.name in needed]
        return [specs[n].name for n in await _most_similar(scope, texts, most, fits, given)]

    chosen = await scope.recorded("choose tools", choose)
    scope.specs = [spec for spec in specs if spec.name in chosen]


async def _most_similar(
    scope: Scope, texts: list[str], most: int, fits: Callable[[list[int]], bool], given: Sequence[int] = ()
) -> list[int]:
    """Return the indexes of the `texts` that are most similar to the last user message, best first.

    The indexes in `given` are always included, and come first. Up to `most` others are added, each only if `fits`
    accepts the list with it. If all the texts can be included, they are returned in their own order and nothing is
    embedded.
    """
    order, chosen = list(range(len(texts))), list(given)
    if len(order) <= most and fits(order):
        return order
    try:
        cosines = await similarities(scope, last_message_text(scope.messages, "user") or "", texts)
        order.sort(key=lambda number: -cosines[number])
    except ModelError as error:
        logger.warning(
            "The agent %s could not rank its examples and tools, and uses their given order: %s",
            scope.agent.name,
            error,
        )
    for number in order:
        if len(chosen) >= len(given) + most:
            break
        if number not in given and fits([*chosen, number]):
            chosen.append(number)
    return chosen


def _size_as_json(scope: Scope, value: Any) -> int:
    return count_tokens(scope.model, to_json(value)) if value else 0
