"""Replaying an agent that is not on our harness. Its model calls come through the endpoint."""

import contextlib
import functools
import inspect
import os
import sys
import typing
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, cast
from unittest.mock import patch

from ...core.concurrency import run_sync
from ...core.errors import CheckreinError
from ...core.messages import tool_calls
from ..execute import execute
from ..middleware.spans import trace
from ..models import Model, ModelReply, ModelRequest
from ..models.base import ToolSpec
from ..models.network import is_on_network_thread
from ..models.openai_chat import OpenAIModel
from ..models.providers import model_named
from ..pipeline import compose
from ..requests import Halt
from ..step import Step
from ..tool_decorator import wrapped_names
from .endpoint import endpoint
from .playback import Playback

_NOT_PARAMETERS = ("model", "messages", "stream", "stream_options", "tools")


@dataclass(frozen=True)
class _StrictToolSpec(ToolSpec):
    strict: bool = True


class ExternalModelCalls:
    def __init__(self, playback: Playback) -> None:
        self._playback = playback
        self._perform = compose([playback, trace], execute)
        self.refusal: CheckreinError | None = None

    def check_tools(self) -> None:
        """Before anything runs. A tool that was wrapped when it was recorded may be made only inside the target."""
        steps = self._playback.recording.steps
        were_wrapped = {step.tool for step in steps if step.is_wrapped or step.path}
        self._refuse_unwrapped(step.tool for step in steps if step.tool and step.tool not in were_wrapped)

    def answer(self, body: dict[str, Any], provider: str, key: str) -> ModelReply:
        self._refuse_unrecorded()
        self._refuse_provider_tools(body.get("tools") or ())
        functions = [each["function"] for each in body.get("tools") or () if "function" in each]
        request = ModelRequest(
            OpenAIModel(body["model"], base_url=provider, api_key=key),
            body["messages"],
            [_tool_spec(each) for each in functions],
            {name: value for name, value in body.items() if name not in _NOT_PARAMETERS},
        )
        try:
            reply = cast(ModelReply, run_sync(self._perform(Step(request))))
        except Halt as halt:
            raise CheckreinError("\n".join([halt.reason, *map(str, self._playback.differences)])) from None
        offered = {each["name"] for each in functions}
        self._refuse_unwrapped(call.name for call in tool_calls(reply.message) if call.name in offered or not offered)
        return reply

    def _refuse_unrecorded(self) -> None:
        fork = self._playback.fork
        if all(step.tool for step in self._playback.recording.steps) and not (fork and fork.step == 1):
            self.refusal = CheckreinError(
                "The target calls a model, and the trace holds no model call. Install and start an OpenTelemetry "
                "instrumentation of its client, such as openinference-instrumentation-openai, and record it again."
            )
            raise self.refusal

    def _refuse_provider_tools(self, tools: Iterable[dict[str, Any]]) -> None:
        """A live call without them would be unlike production's."""
        if self._playback.fork and (kinds := sorted({each["type"] for each in tools if "function" not in each})):
            self.refusal = CheckreinError(
                f"The agent offers its model tools of the type {', '.join(kinds)}, and a fork or a shadow can pass on "
                "only functions. Try the change with `checkrein eval`, or in a canary."
            )
            raise self.refusal

    def _refuse_unwrapped(self, tools: Iterable[str]) -> None:
        if unwrapped := sorted(set(tools) - wrapped_names - self._playback.allowed):
            self.refusal = CheckreinError(
                f"These tools are not wrapped in @tool, so they would really run: {', '.join(unwrapped)}. Wrap them in "
                f"checkrein.harness.tool, or let them run with {' '.join(f'--allow {name}' for name in unwrapped)}."
            )
            raise self.refusal


def _tool_spec(function: dict[str, Any]) -> ToolSpec:
    kind = _StrictToolSpec if function.get("strict") else ToolSpec
    return kind(function["name"], function.get("description", ""), function.get("parameters", {}))


def fork_model(spec: str | Model) -> Model:
    """An OpenAI model is tied to its present address, which the endpoint is about to take over."""
    model = model_named(spec) if isinstance(spec, str) else spec
    if isinstance(spec, str) and isinstance(model, OpenAIModel):
        return OpenAIModel(model.name, base_url=model.base_url)
    return model


# JOINED: Pointing an agent's model clients at the endpoint. Anthropic's is refused there by name, which beats a bill.


def redirect_environment(needs_no_key: bool) -> AbstractContextManager[Any]:
    """For clients that are yet to be made, in any language."""
    url = endpoint().url_for(OpenAIModel("").base_url)
    changes = dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE", "ANTHROPIC_BASE_URL"), url)
    exempt = [value for name, value in os.environ.items() if name.lower() == "no_proxy"]
    changes["no_proxy"] = ",".join(["127.0.0.1", *exempt])
    return _variables(changes | ({"OPENAI_API_KEY": "replay"} if needs_no_key else {}))


@contextmanager
def redirect_clients() -> Iterator[None]:
    """For clients that exist already, or that have an address of their own."""
    import openai

    kinds: list[Any] = [openai.OpenAI, openai.AsyncOpenAI]
    if anthropic := sys.modules.get("anthropic"):
        kinds += [anthropic.Anthropic, anthropic.AsyncAnthropic]
    with ExitStack() as stack:
        for kind in kinds:
            stack.enter_context(patch.object(kind, "base_url", _redirected(kind.base_url)))
        yield


def _redirected(real: property) -> property:
    def base_url(client: Any) -> Any:
        url = real.__get__(client)
        return url if is_on_network_thread() else type(url)(f"{endpoint().url_for(str(url))}/")

    return real.getter(base_url)


@contextmanager
def _variables(changes: dict[str, str]) -> Iterator[None]:
    """Whatever else the target sets, as from a .env file, stays."""
    before = {name: os.environ[name] for name in changes if name in os.environ}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name in changes:
            os.environ.pop(name, None)
        os.environ.update(before)


# JOINED: A function's arguments, from the JSON that its task recorded as the input.


def with_input(function: Callable[..., Any], input: Any) -> Callable[[], Any]:
    parameters = inspect.signature(function).parameters
    if not parameters:
        return function
    if named := named_arguments(function, input):
        return functools.partial(function, **named)
    first = next(iter(parameters.values()))
    value = _typed(function, first.name, input)
    if first.kind is first.KEYWORD_ONLY:
        return functools.partial(function, **{first.name: value})
    return functools.partial(function, value)


def named_arguments(function: Callable[..., Any], input: Any) -> dict[str, Any]:
    """A function that `tracing.task` decorates has several arguments recorded as one dict. Any other input has none."""
    if isinstance(input, dict) and len(input) > 1 and input.keys() <= inspect.signature(function).parameters.keys():
        return {name: _typed(function, name, value) for name, value in input.items()}
    return {}


def _typed(function: Callable[..., Any], name: str, value: Any) -> Any:
    from pydantic import TypeAdapter

    with contextlib.suppress(Exception):  # there is no annotation, or the value does not fit it
        return TypeAdapter(typing.get_type_hints(function)[name]).validate_python(value)
    return value
