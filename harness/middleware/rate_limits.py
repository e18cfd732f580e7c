"""A provider's limits on requests and tokens a minute, which all processes share."""

import contextlib
import logging
import math
import sqlite3
import time
from asyncio import CancelledError, sleep
from collections.abc import Iterator
from dataclasses import dataclass

from ...core.backend import use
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
from ..waiting import ask_backend

MAX_DEBT_SECONDS = 3600  # so that one caller's wrong figure cannot stall every agent for longer

logger = logging.getLogger("checkrein")


@dataclass(frozen=True)
class BucketDraw:
    bucket: str
    per_minute: float
    amount: float

    def __post_init__(self) -> None:
        if not (0 < self.per_minute < math.inf and math.isfinite(self.amount)):
            raise CheckreinError(f"The rate limit {self.bucket} needs a finite amount, and a finite rate above 0.")


class RateLimits(Service):
    @operation("ingest")
    def take(self, draws: list[BucketDraw]) -> float:
        """Seconds to wait before the call. Each bucket holds a minute's worth."""
        with self.catalog.write() as db:
            now, wait = time.time(), 0.0
            for draw, bucket in _buckets(db, draws):
                bucket.take(draw.amount, now)
                wait = max(wait, bucket.wait(now))
        return wait

    @operation("ingest")
    def correct(self, draws: list[BucketDraw]) -> None:
        """Take more, or give back. A bucket that filled up during a long call still pays for that call."""
        with self.catalog.write() as db:
            for draw, bucket in _buckets(db, draws):
                bucket.take(draw.amount, time.time())


def _buckets(db: sqlite3.Connection, draws: list[BucketDraw]) -> Iterator[tuple[BucketDraw, TokenBucket]]:
    """Each is saved once the caller has changed it. A changed limit is a new bucket."""
    for draw in draws:
        key = (draw.bucket, draw.per_minute)
        row = db.execute("SELECT full_at FROM rate_buckets WHERE name = ? AND per_minute = ?", key).fetchone()
        yield draw, (bucket := TokenBucket(draw.per_minute, draw.per_minute, row["full_at"] if row else 0))
        full_at = min(bucket.full_at, time.time() + MAX_DEBT_SECONDS)
        db.execute("INSERT OR REPLACE INTO rate_buckets VALUES (?, ?, ?)", (*key, full_at))


class _RateLimitSettings:
    """Read once for each scope, and not for each call."""

    def __init__(self) -> None:
        self.limits = current_workspace().settings.rate_limits


async def rate_limit(step: Step, proceed: Proceed) -> Answer:
    request = step.request
    if not isinstance(request, ModelRequest) or not (limits := step.scope.state(_RateLimitSettings).limits):
        return await proceed(step)
    model = request.model
    spellings = (f"{model.provider}:{model.name}", model.server, model.provider)
    if (name := next((each for each in spellings if each and each in limits), None)) is None:
        return await proceed(step)
    limit = limits[name]

    def draws(requests: int, tokens: float) -> list[BucketDraw]:
        both = (("requests", limit.requests_per_minute, requests), ("tokens", limit.tokens_per_minute, tokens))
        return [BucketDraw(f"{name} {what}", rate, amount) for what, rate, amount in both if rate and amount]

    async def correct(requests: int, tokens: float) -> None:
        with contextlib.suppress(UnavailableError):
            if changes := draws(requests, tokens):
                await ask_backend(use(RateLimits).correct, changes)

    guess = min(rough_input_tokens(request), limit.tokens_per_minute or 0)  # a larger one goes when the bucket is full
    try:
        wait = await ask_backend(use(RateLimits).take, draws(1, guess))
    except UnavailableError as error:
        logger.warning("checkrein cannot hold the rate limit of %s now: %s", name, error)
        return await proceed(step)
    if wait > 0.001:
        try:
            await sleep(wait)
        except CancelledError:
            await correct(-1, -guess)
            raise
        step = step.changed(extra_attributes=request.extra_attributes | {names.RATE_WAIT_SECONDS: wait})
    try:
        answer = await proceed(step)
    except ModelError:
        await correct(0, -guess)
        raise
    await correct(0, (StepCharge(step.notes.charge).tokens or guess) - guess)
    return answer
