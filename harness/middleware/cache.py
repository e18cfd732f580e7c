"""Cached answers, which all processes share that use one workspace, or one API key."""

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
from ..waiting import ask_backend
from .routing import reply_problem
from .spans import answer_with


@dataclass(frozen=True)
class CacheEntry:
    trace_id: str  # of the task that made it
    saving: str  # the mark for a call that it answers
    reply: ModelReply | None = None
    result: ToolResult | None = None

    def passes(self, guard: PrivacyFilter) -> bool:
        """A hit must be exact, so an answer that the privacy rules would change is not kept at all."""
        text = self.result.content if self.result else to_json(self.reply and self.reply.message)
        return guard.rules.capture_content and guard.text(text) == text


@dataclass(frozen=True)
class CacheLookup:
    key: str
    user: str | None  # a pseudonym
    seconds: float
    until_a_write: bool  # by this user


class CacheStore(Service):
    @operation("memory")
    def find(self, wanted: CacheLookup) -> CacheEntry | int:
        """The answer, or else the number of an empty place for it.

        A write or a prune takes that place away too, so that what was read before them is never kept after them.
        """
        key, now, life_ns = _own_key(wanted), time.time_ns(), int(min(wanted.seconds * 1e9, 4e18))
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
                (key, wanted.user, wanted.until_a_write, now, now + life_ns),
            )
            return int(db.execute("SELECT place FROM cached WHERE key = ?", (key,)).fetchone()["place"])

    @operation("memory")
    def keep(self, place: int, wanted: CacheLookup, answer: CacheEntry) -> None:
        if not answer.passes(workspace_filter(self.workspace)):
            return
        with self.catalog.write() as db:
            change = "UPDATE cached SET answer = ?, trace_id = ?, user = ? WHERE place = ? AND key = ?"
            db.execute(change, (to_json(answer), answer.trace_id, wanted.user, place, _own_key(wanted)))

    @operation("ingest")
    def wrote(self, user: str | None) -> None:
        with self.catalog.write() as db:
            db.execute("DELETE FROM cached WHERE user IS ? AND until_a_write", (user,))


def _own_key(wanted: CacheLookup) -> str:
    """Return the entry's key among those of the caller, so that no API key can answer the calls of another."""
    caller = current_caller()
    return f"{caller.name}\n{wanted.key}" if caller.has_key else wanted.key


# JOINED: The layer that answers a read or a model call from the cache. It sees only live steps, so a hit is journalle
# JOINED: d.


logger = logging.getLogger("checkrein")

T = TypeVar("T")


async def cache(step: Step, proceed: Proceed) -> Answer:
    tool = step.tool
    if not (step.scope.prompt.cache or caching_tools) or not current_mode().uses_shared_state:
        return await proceed(step)
    if tool and tool.options.effect != "read" and caching_tools:
        try:
            return await proceed(step)
        finally:
            await _unless_down(use(CacheStore).wrote, _user(step))
    wanted = _wanted(step)
    found = await _unless_down(use(CacheStore).find, wanted) if wanted else None
    if isinstance(found, CacheEntry) and found.reply and not is_normal_stop(found.reply.finish_reason):
        return await proceed(step)  # a workspace of format 1 may hold such a reply
    if isinstance(found, CacheEntry):
        return await _serve(step, found)
    answer = await proceed(step)
    if found is not None and (made := _worth_keeping(step, answer)):
        await _unless_down(_keep, found, wanted, made)
    return answer


def _keep(place: int, wanted: CacheLookup, answer: CacheEntry) -> None:
    if all(map(answer.passes, outgoing_filters(current_backend()))):
        use(CacheStore).keep(place, wanted, answer)


def _wanted(step: Step) -> CacheLookup | None:
    request, scope, user = step.request, step.scope, _user(step)
    if isinstance(request, ModelRequest):
        if not (settings := scope.prompt.cache):
            return None
        model = request.model
        asked = [request.messages, request.tools, request.params, request.tool_choice, request.output_schema]
        audience = None if settings.get("shared") else [user]
        # With the step's place in the key, the samples of a vote stay apart.
        parts: list[Any] = [model.identity, scope.prompt.ref, step.path, asked, audience]
        return CacheLookup(_key(parts), user, parse_seconds(settings["ttl"]), until_a_write=False)
    tool = request.tool
    if tool is None or not tool.options.cache_seconds or request.preface:
        return None
    shared = tool.options.cache_shared
    parts = [scope.agent.name, tool.spec, request.key, None if shared else _audience(step, tool)]
    return CacheLookup(_key(parts), user, tool.options.cache_seconds, until_a_write=not shared)


def _audience(step: Step, tool: Tool) -> list[Any]:
    """Whom a result may serve. `deps` cannot be compared, and may be all that tells two users apart."""
    context, user = step.scope.context, _user(step)
    if not tool.context_names:
        return [user]
    is_nobody = user is None and context.conversation is None
    return [user, context.conversation, sorted(context.metadata.items()), context.trace_id if is_nobody else None]


def _key(parts: list[Any]) -> str:
    task = active_task()
    return digest(to_json([task and task.inherited.get(names.ENV), *parts]))


def _user(step: Step) -> str | None:
    return None if step.scope.user is None else pseudonym(step.scope.user)


def _worth_keeping(step: Step, answer: Answer) -> CacheEntry | None:
    if answer.error_type if isinstance(answer, ToolResult) else reply_problem(answer):
        return None
    call = StepCharge(step.notes.charge).call()
    made = CacheEntry(step.scope.context.trace_id, encode_saving("cache", call["price_key"], call))
    if isinstance(answer, ToolResult):
        return dataclasses.replace(made, result=answer)
    free = ModelReply(answer.message, Usage(0, 0), answer.model, finish_reason=answer.finish_reason)
    return dataclasses.replace(made, reply=free)


async def _serve(step: Step, found: CacheEntry) -> Answer:
    request, answer = step.request, found.reply or found.result
    assert answer is not None
    if isinstance(request, ModelRequest) and request.on_text and found.reply and message_text(found.reply.message):
        request.on_text(message_text(found.reply.message))
    extra_attributes = {names.CACHED: found.trace_id, names.SAVING: found.saving, names.BILLED_USD: 0.0}
    return await answer_with(step.changed(extra_attributes=request.extra_attributes | extra_attributes), answer)


async def _unless_down(operation: Callable[..., T], *arguments: Any) -> T | None:
    try:
        return await ask_backend(operation, *arguments)
    except UnavailableError as error:
        logger.warning("checkrein cannot use the cache now: %s", error)
        return None
