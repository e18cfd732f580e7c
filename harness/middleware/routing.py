"""Choosing the model for a turn, from the prompt's `routes` and `cascade`."""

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
    """Return the models that the prompt's routes and cascade may use instead of its own."""
    return [model_named(each["model"]) for each in (*prompt.routes, prompt.cascade) if each]


async def routing(scope: Scope, request: ModelRequest, ask: Ask) -> ModelReply:
    """Choose the model for this turn, and ask it.

    The first of the prompt's `routes` whose rule is true decides. If none is true and the prompt has a `cascade`, its
    cheap model is tried first. Otherwise the prompt's own model answers.
    """
    prompt = scope.prompt
    if not prompt.routes and not prompt.cascade:
        return await ask(request)
    variables = _rule_variables(scope, request)
    for route in prompt.routes:
        if evaluate_rule(route["when"], variables, prompt.ref):
            return await ask(_with_model(request, route["model"], "routing", {names.ROUTE: route["when"]}))
    is_paused = request.messages[-1]["role"] == "assistant"  # only the model that started a turn can continue it
    return await (_cascade(scope, request, ask, variables) if prompt.cascade and not is_paused else ask(request))


def _rule_variables(scope: Scope, request: ModelRequest) -> dict[str, Any]:
    """Return the variables that the expressions in the prompt's `routes` and `cascade` can use.

    They depend only on recorded data, so a resume or a replay chooses the same model.
    """
    return {
        "input": last_message_text(scope.messages, "user") or "",
        "input_tokens": rough_input_tokens(request),
        "turn": 1 + sum(message["role"] == "assistant" for message in scope.messages),
        "user": scope.user,
        "metadata": scope.context.metadata,
        "variables": scope.variables,
    }


def reply_problem(reply: ModelReply) -> str | None:
    """If `reply` is unfinished or empty, return a phrase that says so, such as "it is empty". Otherwise return None.

    When a cascade rejects a reply for one of these reasons, the phrase is recorded in its "cascade.check" step.
    """
    if reply.unfinished:
        return f"it is unfinished ({reply.unfinished})"
    return None if tool_calls(reply.message) or message_text(reply.message).strip() else "it is empty"


async def _cascade(scope: Scope, request: ModelRequest, ask: Ask, variables: dict[str, Any]) -> ModelReply:
    """Ask the cascade's cheap model first. If its reply fails the checks, ask the request's own model instead.

    The cheap model's text is not streamed, and its tool calls are not started, until the reply has passed.
    """

    async def check() -> dict[str, Any]:
        if reason := await _rejection_reason(scope, request, reply, variables):
            return {"accepted": False, "reason": reason}
        get_current_span().set_attribute(names.SAVING, ACCEPTED)
        accepted_now.append(True)
        return {"accepted": True}

    accepted_now: list[bool] = []  # empty if an earlier run accepted the reply, and so has already streamed it
    length, cheap = len(scope.messages), _with_model(request, scope.prompt.cascade["model"], "cascade", {})
    try:
        reply = await ask(dataclasses.replace(cheap, on_text=None, on_call=None))
    except (ModelError, NoRoomError):
        pass  # escalate; the last step's span records the error
    else:
        if (await scope.recorded("cascade.check", check))["accepted"]:
            if accepted_now and request.on_text and (text := message_text(reply.message)):
                request.on_text(text)
            return reply
    added = scope.messages[length:]  # a person's instructions, or a loop warning
    return await ask(dataclasses.replace(request, messages=[*request.messages, *added]))


async def _rejection_reason(
    scope: Scope, request: ModelRequest, reply: ModelReply, variables: dict[str, Any]
) -> str | None:
    """Return why the cheap model's reply is rejected, or None to accept it."""
    if problem := reply_problem(reply) or _validation_problem(scope, request, reply):
        return problem
    calls = [{"name": each.name, "arguments": parse_or_keep(each.arguments)} for each in tool_calls(reply.message)]
    variables = variables | {"reply": message_text(reply.message), "calls": calls}
    if (rule := scope.prompt.cascade.get("check")) and not evaluate_rule(rule, variables, scope.prompt.ref):
        return f"it fails the check {rule}"
    if accept := scope.agent.accept:
        try:
            is_accepted = await call_nonblocking(call_by_name, accept, variables)
            return None if is_accepted else "the agent's `accept` turned it down"
        except Exception as error:
            return f"the agent's `accept` raised {describe_exception(error)}"
    return None


def _validation_problem(scope: Scope, request: ModelRequest, reply: ModelReply) -> str | None:
    """Describe what makes `reply` invalid, or return None if it is valid.

    A reply is invalid if it calls an unknown tool, has bad arguments, lacks a call that `tool_choice` requires, or does
    not fit the agent's `output` model.
    """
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


def _with_model(
    request: ModelRequest, name: str, method: SavingMethod, extra_attributes: dict[str, Any]
) -> ModelRequest:
    """Return a copy of the request that goes to the model `name`.

    The original model is noted in a span attribute, so that reports can work out how much the switch saved.
    """
    model, default = model_named(name), request.model
    if (model.provider, model.name) == (default.provider, default.name):
        return dataclasses.replace(request, extra_attributes=extra_attributes)
    call = {"call": "model", "model": default.name, "provider": default.provider, "server": default.server}
    return dataclasses.replace(
        request, model=model, extra_attributes=extra_attributes | {names.SAVING: encode_saving(method, price_key(call))}
    )
