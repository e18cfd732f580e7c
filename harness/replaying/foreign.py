"""Replaying an agent that is not on our harness. Its model calls come through the endpoint."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, cast

from ...core.errors import CheckreinError
from ...core.messages import tool_calls
from ...core.threads import run_sync
from ..executor import execute
from ..layers.trace import trace
from ..models import Model, ModelReply, ModelRequest
from ..models.base import ToolSpec
from ..models.openai_chat import OpenAIModel
from ..models.providers import model_named
from ..seam import compose
from ..steps import Halt, Step
from ..wrapping import wrapped_names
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
        steps = self._playback.tape.steps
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
        if all(step.tool for step in self._playback.tape.steps) and not (fork and fork.step == 1):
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
