"""OpenAI's chat completions, at OpenAI or any compatible server."""

from __future__ import annotations

import dataclasses
import functools
import os
import uuid
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from ...core.errors import CheckreinError
from ...core.messages import ToolCall, assistant_message, tool_calls
from ...core.threads import call
from ...core.usage import Usage
from .base import Model, ModelError, ModelReply, ModelRequest
from .estimating import fill_in_usage
from .faults import model_error
from .network import on_network_loop

if TYPE_CHECKING:
    from openai import AsyncOpenAI

_SENT_BACK = ("reasoning_details", "reasoning_content", "extra_content")  # some servers need these in the next request


class OpenAIModel(Model):
    """`base_url` and `api_key` default to OPENAI_BASE_URL and OPENAI_API_KEY."""

    provider = "openai"

    def __init__(self, name: str, *, base_url: str | None = None, api_key: str | None = None) -> None:
        self.name, self._base_url, self._api_key = name, base_url, api_key

    @property
    def base_url(self) -> str:
        return self._base_url or os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1"

    @property
    def server(self) -> str | None:
        return urlsplit(self.base_url).hostname

    def check(self) -> None:
        self._key()
        if not self.base_url.startswith(("http://", "https://")):
            raise CheckreinError(f"OPENAI_BASE_URL is {self.base_url!r}. It must start with http:// or https://.")

    async def complete(self, request: ModelRequest) -> ModelReply:
        self.check()
        reply = read_reply(await on_network_loop(self._post(request)))
        if reply.usage.input_tokens is None or reply.usage.output_tokens is None:
            return dataclasses.replace(reply, usage=await call(fill_in_usage, request, reply))
        return reply

    async def _post(self, request: ModelRequest) -> Any:
        import openai

        client = _client(self.base_url, self._key(), os.getpid())
        arguments: dict[str, Any] = {"model": self.name, "messages": request.messages}
        if request.tools:
            arguments["tools"] = [{"type": "function", "function": vars(tool)} for tool in request.tools]
        try:
            # As extra_body, a server's own parameters pass too.
            completion = await client.chat.completions.create(**arguments, extra_body=request.params)
        except openai.APIStatusError as error:
            raise model_error(error.status_code, error.body, error.response.headers) from error
        except openai.APIConnectionError as error:
            raise ModelError(f"{self.base_url} gave no answer: {error.__cause__ or error}") from error
        except ValueError as error:
            raise ModelError(f"{self.base_url} answered with broken JSON: {error}") from error
        return completion.to_dict(warnings=False) if isinstance(completion, openai.BaseModel) else completion

    def _key(self) -> str:
        if key := self._api_key or os.environ.get("OPENAI_API_KEY"):
            return key
        raise CheckreinError(
            f"The model openai:{self.name} needs a key. Set OPENAI_API_KEY; "
            "for a local server at OPENAI_BASE_URL, any text will do."
        )


def read_reply(body: Any) -> ModelReply:
    if not isinstance(body, dict) or body.get("error") or not body.get("choices"):
        raise model_error(None, body, {})
    choice = body["choices"][0]
    if choice.get("error"):
        raise model_error(None, choice, {})
    given = choice.get("message") or {}
    functions = [each for each in given.get("tool_calls") or () if each.get("function")]
    calls = [
        ToolCall(each.id or f"call_{uuid.uuid4().hex[:24]}", each.name, each.arguments)
        for each in tool_calls({"tool_calls": functions})
    ]
    message = assistant_message(given.get("content") or given.get("refusal") or (None if calls else ""), calls)
    for source, kept in ((given, message), *zip(functions, message.get("tool_calls", ()), strict=True)):
        kept.update({key: source[key] for key in _SENT_BACK if source.get(key)})
    usage = body.get("usage") or {}
    return ModelReply(
        message,
        _read_usage(usage),
        model=body.get("model"),
        id=body.get("id"),
        finish_reason=choice.get("finish_reason"),
        service_tier=body.get("service_tier"),
        billed_usd=_read_bill(usage),
    )


def _read_usage(usage: dict[str, Any]) -> Usage:
    sent, received = usage.get("prompt_tokens_details") or {}, usage.get("completion_tokens_details") or {}
    return Usage(
        input_tokens=usage.get("prompt_tokens"),
        output_tokens=usage.get("completion_tokens"),
        cache_read_tokens=sent.get("cached_tokens"),
        cache_write_tokens=sent.get("cache_write_tokens"),
        reasoning_tokens=received.get("reasoning_tokens"),
    )


def _read_bill(usage: dict[str, Any]) -> float | None:
    """OpenRouter reports its charge. With the user's own key, the model's maker bills the rest."""
    cost = usage.get("cost")
    if not isinstance(cost, int | float):
        return None
    if not usage.get("is_byok"):
        return cost
    upstream = (usage.get("cost_details") or {}).get("upstream_inference_cost")
    return cost + upstream if upstream else None


@functools.lru_cache(maxsize=32)
def _client(base_url: str, api_key: str, _process: int) -> AsyncOpenAI:
    import openai

    # The SDK's own retries are off: ours show each attempt as a span.
    return openai.AsyncOpenAI(
        base_url=base_url, api_key=api_key, max_retries=0, http_client=openai.DefaultAsyncHttpxClient()
    )
