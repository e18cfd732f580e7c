"""Pointing an agent's model clients at the endpoint. Anthropic's is refused there by name, which beats a bill."""

import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from ..models.network import is_on_network_thread
from ..models.openai_chat import OpenAIModel
from .endpoint import endpoint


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
