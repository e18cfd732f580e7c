"""Client-side limits on a provider's requests and tokens per minute, shared by all processes."""

import contextlib
import logging
import math
import sqlite3
import time
from asyncio import CancelledError, sleep
from collections.abc import Iterator
from dataclasses import dataclass

from ...core.backend import current_backend, use
from ...core.errors import CheckreinError, UnavailableError
from ...core.service import Service, operation
from ...core.token_bucket import TokenBucket
from ...core.workspace import current_workspace
from ...tracing import names
from ..budget import StepCharge
from ..models import ModelError, ModelRequest
from ..models.tokens import rough_input_tokens
from ..requests import Answer
from ..step import Proceed, Step

MAX_DEBT_SECONDS = 3600  # the longest that one caller's wrong amount can stall all agents

logger = logging.getLogger("checkrein")


@dataclass(frozen=True)
class BucketDraw:
    """An amount to take from one of the rate limiter's token buckets. A negative amount is put back instead."""

    bucket: str
    per_minute: float
    amount: float

    def __post_init__(self) -> None:
        if not (0 < self.per_minute < math.inf and math.isfinite(self.amount)):
            raise CheckreinError(f"The rate limit {self.bucket} needs a finite amount, and a finite rate above 0.")


class RateLimits(Service):
    """The service that keeps the rate limiter's token buckets in the catalog. Each holds one minute's allowance."""

    @operation("ingest")
    def take(self, draws: list[BucketDraw]) -> float:
        """Take each amount in `draws` from its token bucket, and return the seconds to wait before calling the
        model.
        """
        with self.catalog.write() as db:
            now, wait = time.time(), 0.0
            for draw, bucket in _buckets(db, draws):
                bucket.take(draw.amount, now)
                wait = max(wait, bucket.wait(now))
        return wait

    @operation("ingest")
    def correct(self, draws: list[BucketDraw]) -> None:
        """Adjust the token buckets after a model call, by the difference between its real and its estimated use.

        A negative amount in `draws` is given back. A positive amount is taken even if the bucket refilled during a long
        call.
        """
        with self.catalog.write() as db:
            for draw, bucket in _buckets(db, draws):
                bucket.take(draw.amount, time.time())


def _buckets(db: sqlite3.Connection, draws: list[BucketDraw]) -> Iterator[tuple[BucketDraw, TokenBucket]]:
    """Yield `(draw, its token bucket)` for each of `draws`, and save each bucket after the caller has changed it.

    Buckets are stored by name and rate, so changing a rate limit starts a new bucket.
    """
    for draw in draws:
        key = (draw.bucket, draw.per_minute)
        row = db.execute("SELECT full_at FROM rate_buckets WHERE name = ? AND per_minute = ?", key).fetchone()
        yield draw, (bucket := TokenBucket(draw.per_minute, draw.per_minute, row["full_at"] if row else 0))
        full_at = min(bucket.full_at, time.time() + MAX_DEBT_SECONDS)
        db.execute("INSERT OR REPLACE INTO rate_buckets VALUES (?, ?, ?)", (*key, full_at))


class _RateLimitSettings:
    """The workspace's rate limits, read once for each scope and not for each call."""

    def __init__(self) -> None:
        self.limits = current_workspace().settings.rate_limits


async def rate_limit(step: Step, proceed: Proceed) -> Answer:
    """Wait until the provider's rate limits allow this model call, and then make it.

    The wait is based on an estimate of the call's tokens. After the call, the estimate is replaced by the real count.
    """
    request = step.request
    if not isinstance(request, ModelRequest) or not (limits := step.scope.state(_RateLimitSettings).limits):
        return await proceed(step)
    model = request.model
    keys = (f"{model.prefix}:{model.name}", model.server, model.prefix)
    if (name := next((each for each in keys if each and each in limits), None)) is None:
        return await proceed(step)
    limit = limits[name]

    def draws(requests: int, tokens: float) -> list[BucketDraw]:
        both = (("requests", limit.requests_per_minute, requests), ("tokens", limit.tokens_per_minute, tokens))
        return [BucketDraw(f"{name} {what}", rate, amount) for what, rate, amount in both if rate and amount]

    async def correct(requests: int, tokens: float) -> None:
        with contextlib.suppress(UnavailableError):
            if changes := draws(requests, tokens):
                await current_backend().call(use(RateLimits).correct, changes)

    # A request that is larger than the whole bucket waits only until the bucket is full.
    estimate = min(rough_input_tokens(request), limit.tokens_per_minute or 0)
    try:
        wait = await current_backend().call(use(RateLimits).take, draws(1, estimate))
    except UnavailableError as error:
        logger.warning("checkrein cannot check the rate limit of %s, and continues without it: %s", name, error)
        return await proceed(step)
    if wait > 0.001:
        try:
            await sleep(wait)
        except CancelledError:
            await correct(-1, -estimate)
            raise
        step = step.changed(extra_attributes=request.extra_attributes | {names.RATE_WAIT_SECONDS: wait})
    try:
        answer = await proceed(step)
    except ModelError:
        await correct(0, -estimate)
        raise
    await correct(0, (StepCharge(step.notes.charge).tokens or estimate) - estimate)
    return answer
