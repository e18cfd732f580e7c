"""The layer that answers a read or a model call from the cache. It sees only live steps, so a hit is journalled."""

import dataclasses
import logging
from collections.abc import Callable
from typing import Any, TypeVar

from ...core.backend import current_backend, use
from ...core.errors import UnavailableError
from ...core.jsontext import to_json
from ...core.messages import message_text
from ...core.times import parse_seconds
from ...core.usage import Usage
from ...tracing import names
from ...tracing.privacy.outgoing import guards
from ...tracing.privacy.rules import pseudonym
from ...tracing.recording import current_recording
from ...tracing.savings import saving_mark
from ..audit import digest
from ..interception import is_production
from ..layers.trace import answer_with
from ..ledger import StepCharge
from ..models import ModelReply, ModelRequest
from ..models.base import is_normal_stop
from ..steps import Answer, Proceed, Step, ToolResult
from ..tools.base import Tool, caching_tools
from ..waiting import ask_backend
from .routing import flaw_in
from .shelf import CacheEntry, CacheLookup, CacheStore

logger = logging.getLogger("checkrein")

T = TypeVar("T")


async def cache(step: Step, proceed: Proceed) -> Answer:
    tool = step.tool
    if not (step.scope.prompt.cache or caching_tools) or not is_production():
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
    if all(map(answer.passes, guards(current_backend()))):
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
    task = current_recording()
    return digest(to_json([task and task.inherited.get(names.ENV), *parts]))


def _user(step: Step) -> str | None:
    return None if step.scope.user is None else pseudonym(step.scope.user)


def _worth_keeping(step: Step, answer: Answer) -> CacheEntry | None:
    if answer.error_type if isinstance(answer, ToolResult) else flaw_in(answer):
        return None
    call = StepCharge(step.notes.charge).call()
    made = CacheEntry(step.scope.context.trace_id, saving_mark("cache", call["price_key"], call))
    if isinstance(answer, ToolResult):
        return dataclasses.replace(made, result=answer)
    free = ModelReply(answer.message, Usage(0, 0), answer.model, finish_reason=answer.finish_reason)
    return dataclasses.replace(made, reply=free)


async def _serve(step: Step, found: CacheEntry) -> Answer:
    request, answer = step.request, found.reply or found.result
    assert answer is not None
    if isinstance(request, ModelRequest) and request.on_text and found.reply and message_text(found.reply.message):
        request.on_text(message_text(found.reply.message))
    marks = {names.CACHED: found.trace_id, names.SAVING: found.saving, names.BILLED_USD: 0.0}
    return await answer_with(step.changed(marks=request.marks | marks), answer)


async def _unless_down(operation: Callable[..., T], *arguments: Any) -> T | None:
    try:
        return await ask_backend(operation, *arguments)
    except UnavailableError as error:
        logger.warning("checkrein cannot use the cache now: %s", error)
        return None
