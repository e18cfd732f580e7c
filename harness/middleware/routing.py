"""Which model takes a turn: the first route whose rule holds, or else a cheap one whose reply must pass a check."""

from __future__ import annotations

import dataclasses
from typing import Any

from opentelemetry.trace import get_current_span

from ...core.concurrency import call_nonblocking
from ...core.errors import describe_exception
from ...core.jsontext import parse_or_keep
from ...core.messages import last_message_text, message_text, tool_calls
from ...tracing import names
from ...tracing.cost.rates import price_key
from ...tracing.cost.savings import ACCEPTED, SavingMethod, encode_saving
from ...versions import Prompt
from ...versions.agent_settings import evaluate_rule
from ..context.window import NoRoomError
from ..models import Model, ModelError, ModelReply, ModelRequest
from ..models.providers import model_named
from ..models.tokens import rough_input_tokens
from ..output import parse_output
from ..requests import Ask
from ..scope import Scope
from ..tools.base import BadArgumentsError, call_by_name


def routed_models(prompt: Prompt) -> list[Model]:
    """Those that a turn may go to in place of the prompt's own."""
    return [model_named(each["model"]) for each in (*prompt.routes, prompt.cascade) if each]


async def routing(scope: Scope, request: ModelRequest, ask: Ask) -> ModelReply:
    prompt = scope.prompt
    if not prompt.routes and not prompt.cascade:
        return await ask(request)
    facts = _facts_of(scope, request)
    for route in prompt.routes:
        if evaluate_rule(route["when"], facts, prompt.ref):
            return await ask(_moved(request, route["model"], "routing", {names.ROUTE: route["when"]}))
    is_paused = request.messages[-1]["role"] == "assistant"  # only the model that began a turn can go on with it
    return await (_cascade(scope, request, ask, facts) if prompt.cascade and not is_paused else ask(request))


def _facts_of(scope: Scope, request: ModelRequest) -> dict[str, Any]:
    """All of them follow from the task's arguments and recorded steps, so a resume and a replay decide the same."""
    return {
        "input": last_message_text(scope.messages, "user") or "",
        "input_tokens": rough_input_tokens(request),
        "turn": 1 + sum(message["role"] == "assistant" for message in scope.messages),
        "user": scope.user,
        "metadata": scope.context.metadata,
        "variables": scope.variables,
    }


def reply_problem(reply: ModelReply) -> str | None:
    """Why a reply is of no use, whatever was asked."""
    if reply.unfinished:
        return f"it is unfinished ({reply.unfinished})"
    return None if tool_calls(reply.message) or message_text(reply.message).strip() else "it is empty"


async def _cascade(scope: Scope, request: ModelRequest, ask: Ask, facts: dict[str, Any]) -> ModelReply:
    """Nothing of the cheap reply is streamed or run until it has passed."""

    async def check() -> dict[str, Any]:
        if objection := await _objection(scope, request, reply, facts):
            return {"accepted": False, "reason": objection}
        get_current_span().set_attribute(names.SAVING, ACCEPTED)
        accepted_now.append(True)
        return {"accepted": True}

    accepted_now: list[bool] = []  # and not in an earlier run, which has streamed it
    said, cheap = len(scope.messages), _moved(request, scope.prompt.cascade["model"], "cascade", {})
    try:
        reply = await ask(dataclasses.replace(cheap, on_text=None, on_call=None))
    except (ModelError, NoRoomError):
        pass  # the last step's span has the cause
    else:
        if (await scope.recorded("cascade.check", check))["accepted"]:
            if accepted_now and request.on_text and (text := message_text(reply.message)):
                request.on_text(text)
            return reply
    added = scope.messages[said:]  # a person's instructions, or a warning of a loop
    return await ask(dataclasses.replace(request, messages=[*request.messages, *added]))


async def _objection(scope: Scope, request: ModelRequest, reply: ModelReply, facts: dict[str, Any]) -> str | None:
    if flaw := reply_problem(reply) or _misfit(scope, request, reply):
        return flaw
    calls = [{"name": each.name, "arguments": parse_or_keep(each.arguments)} for each in tool_calls(reply.message)]
    facts = facts | {"reply": message_text(reply.message), "calls": calls}
    if (rule := scope.prompt.cascade.get("check")) and not evaluate_rule(rule, facts, scope.prompt.ref):
        return f"it fails the check {rule}"
    if accept := scope.agent.accept:
        try:
            return (
                None if await call_nonblocking(call_by_name, accept, facts) else "the agent's `accept` turned it down"
            )
        except Exception as error:
            return f"the agent's `accept` raised {describe_exception(error)}"
    return None


def _misfit(scope: Scope, request: ModelRequest, reply: ModelReply) -> str | None:
    """What would otherwise go back to the model for repair."""
    calls = tool_calls(reply.message)
    for each in calls:
        if each.name not in scope.tools:
            return f"there is no tool {each.name}"
        try:
            scope.tools[each.name].bind(each.arguments)
        except BadArgumentsError:
            return f"its arguments do not fit {each.name}"
    if (forced := request.tool_choice) and not any(forced in ("required", each.name) for each in calls):
        return "it lacks the forced tool call"
    if scope.output and request.output_schema and not calls:
        try:
            parse_output(scope.output, message_text(reply.message))
        except ValueError:
            return f"it is no valid {scope.output.__name__}"
    return None


def _moved(request: ModelRequest, name: str, way: SavingMethod, extra_attributes: dict[str, Any]) -> ModelRequest:
    model, usual = model_named(name), request.model
    if (model.provider, model.name) == (usual.provider, usual.name):
        return dataclasses.replace(request, extra_attributes=extra_attributes)
    call = {"call": "model", "model": usual.name, "provider": usual.provider, "server": usual.server}
    return dataclasses.replace(
        request, model=model, extra_attributes=extra_attributes | {names.SAVING: encode_saving(way, price_key(call))}
    )
