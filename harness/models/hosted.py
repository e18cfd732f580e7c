"""Carry a prompt's parameters over to a model that they were not written for, such as a fallback elsewhere."""

import dataclasses
import json
import os
from abc import abstractmethod
from typing import Any
from urllib.parse import urlsplit

from opentelemetry import context

from ...core.concurrency import call_nonblocking
from ...core.errors import CheckreinError, describe_exception, warn_once
from .base import Model, ModelError, ModelReply, ModelRequest
from .network import StreamRelay
from .reasoning import since_restart
from .tokens import fill_in_usage

_BOTH = "max_tokens max_completion_tokens stop stop_sequences parallel_tool_calls stream "
_TAKEN_BY = {
    "anthropic": (_BOTH + "cache_control inference_geo output_config speed system thinking").split(),
    "openai": (
        _BOTH + "frequency_penalty logit_bias logprobs presence_penalty prompt_cache_key prompt_cache_retention "
        "reasoning_effort response_format safety_identifier seed store stream_options temperature top_logprobs top_p "
        "user verbosity"
    ).split(),
}
_IN_ANOTHER_FORM = ("metadata", "service_tier", "tool_choice")  # both APIs have these, with different values


def translate_params(params: dict[str, Any], source: Model, model: Model) -> dict[str, Any]:
    """Keep the parameters that the model's API is known to take, under the names that it has for them."""
    taken = [*_TAKEN_BY[model.provider], *(_IN_ANOTHER_FORM if source.provider == model.provider else ())]
    if left_out := [name for name in params if name not in taken]:
        warn_once(
            f"The prompt's parameters are for {source.provider}:{source.name}, so {model.provider}:{model.name} is not "
            f"sent {', '.join(left_out)}. Give a model its own with `params=`."
        )
    renamed = {"stop_sequences": "stop"}
    if model.server == "api.openai.com":  # its reasoning models refuse `max_tokens`, which other servers need
        renamed["max_tokens"] = "max_completion_tokens"
    return {renamed.get(name, name): value for name, value in params.items() if name in taken}


# JOINED: What the models that are reached over HTTP share.


class HostedModel(Model):
    default_url: str

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        params: dict[str, Any] | None = None,
    ) -> None:
        self.name, self._base_url, self._api_key, self._params = name, base_url, api_key, params or {}

    @property
    def base_url(self) -> str:
        return self._base_url or os.environ.get(self._variable("BASE_URL")) or self.default_url

    @property
    def server(self) -> str | None:
        return urlsplit(self.base_url).hostname

    @property
    def identity(self) -> list[Any]:
        return [*super().identity, self.base_url, self._params]

    def check(self) -> None:
        self._key()
        if not self.base_url.startswith(("http://", "https://")):
            source = "base_url" if self._base_url else self._variable("BASE_URL")
            raise CheckreinError(f"{source} is {self.base_url!r}. It must start with http:// or https://.")

    async def complete(self, request: ModelRequest) -> ModelReply:
        self.check()
        messages, params = since_restart(request.messages), self.params_of(request)
        body = self._write(dataclasses.replace(request, messages=messages, params=params))
        relay = StreamRelay(request.on_text, request.on_call)
        reply = await relay.run(self._guarded_exchange(body, relay))
        usage = reply.usage
        if usage.input_tokens is None or usage.output_tokens is None:
            usage = await call_nonblocking(fill_in_usage, request, reply)
        return dataclasses.replace(reply, usage=usage, first_token_seconds=relay.first_token_seconds)

    def params_of(self, request: ModelRequest) -> dict[str, Any]:
        """Combine the request's parameters with this model's own. `tools` are the provider's, beside the agent's."""
        given, source = request.params, request.params_for
        if isinstance(source, HostedModel) and (source.provider, source._address) != (self.provider, self._address):
            given = translate_params(given, source, self)
        params = given | self._params
        params.pop("tools", None)
        listed = [*(given.get("tools") or ()), *(self._params.get("tools") or ())]
        if tools := [tool for place, tool in enumerate(listed) if tool not in listed[:place]]:
            return params | {"tools": tools}
        about_tools = () if request.tools else ("tool_choice", "parallel_tool_calls")  # refused where there are none
        return {name: value for name, value in params.items() if name not in about_tools}

    @abstractmethod
    def _write(self, request: ModelRequest) -> dict[str, Any]:
        """The body to post."""

    @abstractmethod
    async def _exchange(self, body: dict[str, Any], relay: StreamRelay) -> ModelReply:
        """Post the body and read the reply, on the network loop."""

    async def _guarded_exchange(self, body: dict[str, Any], relay: StreamRelay) -> ModelReply:
        # The call has a span already, so instrumentations of the SDK must add none. The setting ends with this task.
        context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
        try:
            return await self._exchange(body, relay)
        except (json.JSONDecodeError, UnicodeDecodeError, LookupError, AttributeError) as error:
            raise ModelError(
                f"{self._address} gave a reply that cannot be read: {describe_exception(error)}"
            ) from error

    @property
    def _address(self) -> str:
        """The host and port, without any password that the URL holds."""
        return urlsplit(self.base_url).netloc.rpartition("@")[2]

    def _lost(self, error: Exception) -> ModelError:
        return ModelError(f"The connection to {self._address} failed: {describe_exception(error.__cause__ or error)}")

    def _cut(self) -> ModelError:
        return ModelError(f"The stream from {self._address} ended before the reply did.")

    def _key(self) -> str:
        if key := (self._api_key or os.environ.get(self._variable("API_KEY"), "")).strip():
            return key
        raise CheckreinError(
            f"The model {self.provider}:{self.name} needs a key. Set {self._variable('API_KEY')}; "
            f"for a local server at {self._variable('BASE_URL')}, any text will do."
        )

    def _variable(self, suffix: str) -> str:
        return f"{self.provider.upper()}_{suffix}"
