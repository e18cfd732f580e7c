"""Recovering from a failed model call: retries with backoff, fallback models, and dropping stale thinking blocks."""

import asyncio
import dataclasses
import random

from ..models import ModelError, ModelReply, ModelRequest
from ..models.reasoning import RESTARTED, without_thinking
from ..requests import Answer
from ..step import Proceed, Step

FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 8
LONGEST_RETRY_AFTER_SECONDS = 60  # a longer Retry-After is treated as an outage, and not retried

_jitter = random.Random()  # separate, so that retries do not disturb the application's seeded generator


async def fallback(step: Step, proceed: Proceed) -> Answer:
    """Try each fallback model in turn while the call fails."""
    for model in step.scope.fallbacks if isinstance(step.request, ModelRequest) else ():
        try:
            return await proceed(step)
        except ModelError:
            step = step.changed(model=model)
    return await proceed(step)


async def retry(step: Step, proceed: Proceed, times: int | None = None) -> Answer:
    """Retry a model call after a transient error, up to `times` times. The default is the agent's `retries`."""
    for attempt in range(step.scope.agent.retries if times is None else times):
        try:
            return await proceed(step)
        except ModelError as error:
            if not error.worth_retrying or (error.retry_after or 0) > LONGEST_RETRY_AFTER_SECONDS:
                raise
            await asyncio.sleep(_backoff_seconds(attempt, error.retry_after))
    return await proceed(step)


def _backoff_seconds(attempt: int, retry_after: float | None) -> float:
    if retry_after is not None:
        return retry_after * _jitter.uniform(1, 1.2)
    return min(FIRST_PAUSE_SECONDS * 2.0**attempt, LONGEST_PAUSE_SECONDS) * _jitter.uniform(0.5, 1)


async def drop_stale_thinking(step: Step, proceed: Proceed) -> Answer:
    """If Claude rejects the thinking blocks of earlier messages, send the request again without them.

    The reply is marked, so that later requests omit those blocks too.

    A thinking block is valid only after the same system prompt, tools and messages that first preceded it. A handoff or
    a shortened history can therefore make it invalid. But only some models and accounts reject invalid blocks, and
    others need the blocks to be sent. So the blocks are kept until the provider rejects one.
    """
    try:
        return await proceed(step)
    except ModelError as error:
        if error.fault != "stale_thinking" or not isinstance(step.request, ModelRequest):
            raise
        messages = list(map(without_thinking, step.request.messages))
    reply = await proceed(step.changed(messages=messages))
    assert isinstance(reply, ModelReply)
    return dataclasses.replace(reply, message=reply.message | {RESTARTED: True})
