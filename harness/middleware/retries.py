"""Another try for a model call that may work later, or on another model."""

import asyncio
import dataclasses
import random

from ..models import ModelError, ModelReply, ModelRequest
from ..models.reasoning import RESTARTED, without_thinking
from ..requests import Answer
from ..step import Proceed, Step

FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 8
LONGEST_RETRY_AFTER_SECONDS = 60  # a provider that asks for more is as good as down

_jitter = random.Random()  # apart from the application's seeded generator


async def fallback(step: Step, proceed: Proceed) -> Answer:
    for model in step.scope.fallbacks if isinstance(step.request, ModelRequest) else ():
        try:
            return await proceed(step)
        except ModelError:
            step = step.changed(model=model)
    return await proceed(step)


async def retry(step: Step, proceed: Proceed, times: int | None = None) -> Answer:
    for attempt in range(step.scope.agent.retries if times is None else times):
        try:
            return await proceed(step)
        except ModelError as error:
            if not error.worth_retrying or (error.retry_after or 0) > LONGEST_RETRY_AFTER_SECONDS:
                raise
            await asyncio.sleep(_pause(attempt, error.retry_after))
    return await proceed(step)


def _pause(attempt: int, retry_after: float | None) -> float:
    if retry_after is not None:
        return retry_after * _jitter.uniform(1, 1.2)
    return min(FIRST_PAUSE_SECONDS * 2.0**attempt, LONGEST_PAUSE_SECONDS) * _jitter.uniform(0.5, 1)


# JOINED: Recover when Claude refuses its own earlier thinking.
# JOINED:
# JOINED: A thinking block is bound to the system prompt, tools and messages before it, which a shrink or a handoff ch
# JOINED: anges. Only
# JOINED: some models and accounts check that, and others need the blocks. So none is left out until the provider refu
# JOINED: ses one.


async def drop_stale_thinking(step: Step, proceed: Proceed) -> Answer:
    """Ask again without the earlier thinking, and mark the reply so that later requests leave it out too."""
    try:
        return await proceed(step)
    except ModelError as error:
        if error.fault != "stale_thinking" or not isinstance(step.request, ModelRequest):
            raise
        messages = list(map(without_thinking, step.request.messages))
    reply = await proceed(step.changed(messages=messages))
    assert isinstance(reply, ModelReply)
    return dataclasses.replace(reply, message=reply.message | {RESTARTED: True})
