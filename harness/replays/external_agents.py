"""Replaying an external agent, which is one that does not run on this harness.

Its model clients are redirected to the replay endpoint, which passes each call to `ExternalModelCalls`. Anthropic's
client is redirected too, so that its requests are rejected there and never reach the provider.
"""

import os
import sys
from collections.abc import Iterable, Iterator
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
    """Turns an external agent's model calls into steps for the playback.

    Attributes:
        refusal: The last error that made the replay impossible. It is kept because the agent may catch it.
    """

    def __init__(self, playback: Playback) -> None:
        self._playback = playback
        self._perform = compose([playback, trace], execute)
        self.refusal: CheckreinError | None = None

    def check_tools(self) -> None:
        """Raise, before anything runs, if the recording calls a tool that the replay could not intercept.

        A tool that was wrapped in `@tool` when it was recorded passes, since the target may define it only when it
        runs.
        """
        steps = self._playback.recording.steps
        were_wrapped = {step.tool for step in steps if step.is_wrapped or step.path}
        self._refuse_unwrapped(step.tool for step in steps if step.tool and step.tool not in were_wrapped)

    def answer(self, body: dict[str, Any], provider: str, key: str) -> ModelReply:
        """Answer a chat completion request from the recording, or from `provider` if the step is live."""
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
                "The target calls a model, but the trace has no model call. Install and start an OpenTelemetry "
                "instrumentation of its client, such as openinference-instrumentation-openai, and record it again."
            )
            raise self.refusal

    def _refuse_provider_tools(self, tools: Iterable[dict[str, Any]]) -> None:
        """Refuse to fork a call that offers provider-side tools. They cannot be forwarded, and would be missed."""
        if self._playback.fork and (types := sorted({each["type"] for each in tools if "function" not in each})):
            self.refusal = CheckreinError(
                f"The agent offers its model tools of the type {', '.join(types)}, but a fork or a shadow can forward "
                "only function tools. Try the change with `checkrein eval`, or in a canary."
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
    """Return the model for a fork's live calls.

    An OpenAI model is pinned to its URL, which is about to be redirected.
    """
    model = model_named(spec) if isinstance(spec, str) else spec
    if isinstance(spec, str) and isinstance(model, OpenAIModel):
        return OpenAIModel(model.name, base_url=model.base_url)
    return model


def redirect_environment(needs_no_key: bool) -> AbstractContextManager[Any]:
    """Point the environment at the endpoint, for clients that are created later, in any language."""
    url = endpoint().url_for(OpenAIModel("").base_url)
    changes = dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE", "ANTHROPIC_BASE_URL"), url)
    exempt = [value for name, value in os.environ.items() if name.lower() == "no_proxy"]
    changes["no_proxy"] = ",".join(["127.0.0.1", *exempt])
    return _set_variables(changes | ({"OPENAI_API_KEY": "replay"} if needs_no_key else {}))


@contextmanager
def redirect_clients() -> Iterator[None]:
    """Point the SDKs' clients at the endpoint, including those that already exist or that set their own URL."""
    import openai

    classes: list[Any] = [openai.OpenAI, openai.AsyncOpenAI]
    if anthropic := sys.modules.get("anthropic"):
        classes += [anthropic.Anthropic, anthropic.AsyncAnthropic]
    with ExitStack() as stack:
        for client in classes:
            stack.enter_context(patch.object(client, "base_url", _redirected(client.base_url)))
        yield


def _redirected(real: property) -> property:
    def base_url(client: Any) -> Any:
        url = real.__get__(client)
        return url if is_on_network_thread() else type(url)(f"{endpoint().url_for(str(url))}/")

    return real.getter(base_url)


@contextmanager
def _set_variables(changes: dict[str, str]) -> Iterator[None]:
    """Set environment variables for the block. Any others that the target sets, as from a .env file, are kept."""
    before = {name: os.environ[name] for name in changes if name in os.environ}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name in changes:
            os.environ.pop(name, None)
        os.environ.update(before)
