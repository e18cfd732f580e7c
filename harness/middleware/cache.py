"""The cache of model replies and of read tools' results. All processes that use one workspace or API key share it.

The cache comes after the journal and the replay in the pipeline. So a cache hit is saved in the journal, and is
replayed, like any other answer.
"""

import dataclasses
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from ...core.access import current_caller
from ...core.audit import digest
from ...core.backend import current_backend, use
from ...core.errors import UnavailableError
from ...core.jsontext import from_json, to_json
from ...core.messages import message_text
from ...core.service import Service, operation
from ...core.times import parse_seconds
from ...core.usage import Usage
from ...tracing import names
from ...tracing.cost.savings import encode_saving
from ...tracing.privacy.filters import PrivacyFilter, workspace_filter
from ...tracing.privacy.rules import pseudonym
from ...tracing.sdk.delivery import outgoing_filters
from ...tracing.sdk.task_context import active_task
from ..budget import StepCharge
from ..models import ModelReply, ModelRequest
from ..models.base import is_normal_stop
from ..requests import Answer, ToolResult
from ..run_mode import current_mode
from ..step import Proceed, Step
from ..tools.base import Tool, caching_tools
from .routing import reply_problem
from .spans import answer_with

logger = logging.getLogger("checkrein")

T = TypeVar("T")


@dataclass(frozen=True)
class CacheEntry:
    """A cached model reply or tool result."""

    trace_id: str  # of the task that produced the answer
    saving: str  # the span attribute that records what a hit saves
    reply: ModelReply | None = None
    result: ToolResult | None = None

    def is_storable(self, privacy: PrivacyFilter) -> bool:
        """Return whether the privacy rules allow this reply or result to be stored unchanged.

        A cache hit must return the exact original, so anything that would be redacted is not cached.
        """
        text = self.result.content if self.result else to_json(self.reply and self.reply.message)
        return privacy.rules.capture_content and privacy.text(text) == text


@dataclass(frozen=True)
class CacheLookup:
    """The key and lifetime of a cache entry."""

    key: str
    user: str | None  # a pseudonym
    seconds: float  # the time to live
    until_a_write: bool  # whether a write tool run by this user invalidates the entry


class CacheStore(Service):
    """The cache's table in the catalog."""

    @operation("memory")
    def find(self, lookup: CacheLookup) -> CacheEntry | int:
        """Return the cached entry. On a miss, insert an empty row (a slot) and return its number, to pass to `keep`.

        Invalidating the cache, after a write tool or a prune, deletes empty slots too. An answer that was fetched
        before the invalidation therefore cannot be stored after it.
        """
        key, now, life_ns = _caller_key(lookup), time.time_ns(), int(min(lookup.seconds * 1e9, 4e18))
        with self.catalog.read() as db:
            query = "SELECT answer FROM cached WHERE key = ? AND answer IS NOT NULL AND made_ns > ? AND expires_ns > ?"
            row = db.execute(query, (key, now - life_ns, now)).fetchone()
        if row:
            return from_json(CacheEntry, row["answer"])
        with self.catalog.write() as db:
            db.execute("DELETE FROM cached WHERE expires_ns <= ?", (now,))
            db.execute("DELETE FROM cached WHERE key = ? AND made_ns <= ?", (key, now - life_ns))
            db.execute(
                "INSERT OR IGNORE INTO cached (key, user, until_a_write, made_ns, expires_ns) VALUES (?, ?, ?, ?, ?)",
                (key, lookup.user, lookup.until_a_write, now, now + life_ns),
            )
            return int(db.execute("SELECT place FROM cached WHERE key = ?", (key,)).fetchone()["place"])

    @operation("memory")
    def keep(self, slot: int, lookup: CacheLookup, answer: CacheEntry) -> None:
        """Store an answer in the slot that `find` reserved, if the slot still exists."""
        if not answer.is_storable(workspace_filter(self.workspace)):
            return
        with self.catalog.write() as db:
            change = "UPDATE cached SET answer = ?, trace_id = ?, user = ? WHERE place = ? AND key = ?"
            db.execute(change, (to_json(answer), answer.trace_id, lookup.user, slot, _caller_key(lookup)))

    @operation("ingest")
    def wrote(self, user: str | None) -> None:
        """Delete the user's cached results of read tools, apart from the results that all users share.

        This is called after one of the user's tasks has run a tool that may write, since the results may now be stale.
        """
        with self.catalog.write() as db:
            db.execute("DELETE FROM cached WHERE user IS ? AND until_a_write", (user,))


def _caller_key(lookup: CacheLookup) -> str:
    """Return the cache key of `lookup`, prefixed with the name of the caller's API key if there is one.

    An answer that was cached with one API key is therefore never served to another.
    """
    caller = current_caller()
    return f"{caller.name}\n{lookup.key}" if caller.has_key else lookup.key


async def cache(step: Step, proceed: Proceed) -> Answer:
    """Answer the step from the cache, or run it and cache its answer. Only production tasks use the cache."""
    tool = step.tool
    if not (step.scope.prompt.cache or caching_tools) or not current_mode().uses_shared_state:
        return await proceed(step)
    if tool and tool.options.effect != "read" and caching_tools:
        try:
            return await proceed(step)
        finally:
            await _try_backend(use(CacheStore).wrote, _user(step))
    lookup = _lookup_for(step)
    found = await _try_backend(use(CacheStore).find, lookup) if lookup else None
    if isinstance(found, CacheEntry) and found.reply and not is_normal_stop(found.reply.finish_reason):
        return await proceed(step)  # a format 1 workspace may have cached an unfinished reply
    if isinstance(found, CacheEntry):
        return await _serve(step, found)
    answer = await proceed(step)
    if found is not None and (entry := _entry_for(step, answer)):
        await _try_backend(_store, found, lookup, entry)
    return answer


def _store(slot: int, lookup: CacheLookup, answer: CacheEntry) -> None:
    if all(map(answer.is_storable, outgoing_filters(current_backend()))):
        use(CacheStore).keep(slot, lookup, answer)


def _lookup_for(step: Step) -> CacheLookup | None:
    """Return the step's cache lookup, or None if the step is not cacheable."""
    request, scope, user = step.request, step.scope, _user(step)
    if isinstance(request, ModelRequest):
        if not (settings := scope.prompt.cache):
            return None
        model = request.model
        asked = [request.messages, request.tools, request.params, request.tool_choice, request.output_schema]
        audience = None if settings.get("shared") else [user]
        # The step's path is in the key, so that the samples of a vote do not share one reply.
        parts: list[Any] = [model.identity, scope.prompt.ref, step.path, asked, audience]
        return CacheLookup(_key(parts), user, parse_seconds(settings["ttl"]), until_a_write=False)
    tool = request.tool
    if tool is None or not tool.options.cache_seconds or request.preface:
        return None
    shared = tool.options.cache_shared
    parts = [scope.agent.name, tool.spec, request.key, None if shared else _audience(step, tool)]
    return CacheLookup(_key(parts), user, tool.options.cache_seconds, until_a_write=not shared)


def _audience(step: Step, tool: Tool) -> list[Any]:
    """Return the values to put in a cache key so that a tool's result is reused only for the right callers.

    Normally that is just the user. But the result of a tool that takes a `Context` may also depend on `deps`, which
    cannot be put in a key. For that kind of tool, the conversation and the metadata are added. If the task has neither
    a user nor a conversation, its trace id is added too, so that no other task gets the result.
    """
    context, user = step.scope.context, _user(step)
    if not tool.context_names:
        return [user]
    is_anonymous = user is None and context.conversation is None
    return [user, context.conversation, sorted(context.metadata.items()), context.trace_id if is_anonymous else None]


def _key(parts: list[Any]) -> str:
    task = active_task()
    return digest(to_json([task and task.inherited.get(names.ENV), *parts]))


def _user(step: Step) -> str | None:
    return None if step.scope.user is None else pseudonym(step.scope.user)


def _entry_for(step: Step, answer: Answer) -> CacheEntry | None:
    """Return the cache entry to store for `answer`. Return None if it is an error or an unusable reply."""
    if answer.error_type if isinstance(answer, ToolResult) else reply_problem(answer):
        return None
    call = StepCharge(step.notes.charge).call()
    entry = CacheEntry(step.scope.context.trace_id, encode_saving("cache", call["price_key"], call))
    if isinstance(answer, ToolResult):
        return dataclasses.replace(entry, result=answer)
    free = ModelReply(answer.message, Usage(0, 0), answer.model, finish_reason=answer.finish_reason)
    return dataclasses.replace(entry, reply=free)


async def _serve(step: Step, found: CacheEntry) -> Answer:
    request, answer = step.request, found.reply or found.result
    assert answer is not None
    if isinstance(request, ModelRequest) and request.on_text and found.reply and message_text(found.reply.message):
        request.on_text(message_text(found.reply.message))
    extra_attributes = {names.CACHED: found.trace_id, names.SAVING: found.saving, names.BILLED_USD: 0.0}
    return await answer_with(step.changed(extra_attributes=request.extra_attributes | extra_attributes), answer)


async def _try_backend(operation: Callable[..., T], *arguments: Any) -> T | None:
    """Call a cache operation. If the backend is unavailable, log a warning and return None."""
    try:
        return await current_backend().call(operation, *arguments)
    except UnavailableError as error:
        logger.warning("checkrein cannot reach the cache, and continues without it: %s", error)
        return None
