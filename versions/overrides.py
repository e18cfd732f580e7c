"""`--model` and `--param`, applied to the requests of an agent that names its own model."""

import dataclasses
import re
import threading
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import urlsplit

from ..core.errors import CheckreinError, describe_exception
from ..tracing.protocols import UNREADABLE
from ..tracing.sdk.hooks import HttpCall
from .prompt import split_model
from .settings_used import is_model

_OPENAI = ("openai-chat", "openai-responses")
# The protocols that a model's prefix stands for. Every other provider speaks OpenAI's.
_PROTOCOLS_BY_PREFIX = {
    "openai-chat": ("openai-chat",),
    "openai-responses": ("openai-responses",),
    "anthropic": ("anthropic-messages",),
    "bedrock": ("bedrock-converse", "bedrock-invoke"),
    **dict.fromkeys(("gemini", "google", "vertex"), ("gemini",)),
}
# A name without a prefix shows its maker only at a maker's own host. A gateway serves any model in any protocol.
_MAKER_HOSTS = ("api.openai.com", "api.anthropic.com", "generativelanguage.googleapis.com")
_PREFIX_BY_FAMILY = {"gpt": "openai", "claude": "anthropic", "gemini": "gemini"}
_BEDROCK_VENDOR = re.compile(r"(?:^|[./])(ai21|amazon|anthropic|cohere|deepseek|meta|mistral|openai|qwen|writer)\.")


class ModelOverrides:
    """The models and parameters to put in the requests of one run or one fork. It is safe to share between threads.

    Args:
        models: Either one `NEW`, which replaces the agent's only model, or `OLD=NEW` pairs. One text may hold several
            pairs, separated by commas.
        params: Parameters to set, or to remove if the value is None. With `OLD=NEW`, only the calls to `OLD` get them.

    Attributes:
        has_changed: Whether `apply` has changed any request.

    Raises:
        CheckreinError: If `models` has neither form.
    """

    def __init__(self, models: str | Iterable[str] | None = None, params: Mapping[str, Any] | None = None) -> None:
        self._only, self._pairs = _parse_models([models] if isinstance(models, str) else list(models or ()))
        self.params = dict(params or {})
        self.has_changed = False
        self._prompt_model: str | None = None
        self._called: dict[str, None] = {}
        self._unmatched = dict.fromkeys(self._pairs)
        self._lock = threading.Lock()

    def __bool__(self) -> bool:
        return bool(self._only or self._pairs or self.params)

    @property
    def called(self) -> list[str]:
        """The models that the agent has asked for."""
        with self._lock:
            return list(self._called)

    @property
    def has_pairs(self) -> bool:
        """Whether the models were given as `OLD=NEW`."""
        return self._prompt_model is None and bool(self._pairs)

    def replacement(self, model: str | None) -> str | None:
        """Return the model that replaces `model`, or None if there is none.

        The result keeps its provider prefix, such as `openai:`, if the user wrote one.
        """
        old = model and self._old_name(split_model(model)[1])
        return self._only or (self._pairs[old] if old else None)

    def restrict_to(self, prompt_model: str) -> None:
        """Limit the overrides to calls of `prompt_model`, the model that the agent's prompt names.

        Calls of the replacement model are included, since the agent may read that name from its prompt. This does
        nothing if the models were given as `OLD=NEW`.
        """
        if not self._pairs:
            new = self._only or prompt_model
            self._pairs = {split_model(new)[1]: new, split_model(prompt_model)[1]: new}
            self._only, self._prompt_model = None, prompt_model

    def choose(self, model: str) -> str | None:
        """Record that the agent is calling `model`, and return the model that the call should use.

        The result is `model` itself if only the parameters should change. It is None if no override applies to this
        call.

        Raises:
            CheckreinError: If the agent has now called two different models, and no `OLD=` says which one to replace.
        """
        old = self._old_name(model)
        with self._lock:
            self._called[model] = None
            self._unmatched.pop(old or "", None)
        if self._only and len(called := sorted(self.called)) > 1:
            raise CheckreinError(
                f"The agent calls several models ({', '.join(called)}), so --model {self._only} does not say which to "
                f"replace. Name it, as in --model {called[0]}={self._only}."
            )
        if old is None:
            return None if self._pairs else self._only or model
        return model if self._pairs[old] == old or self._is_given_by_prompt(old) else self._pairs[old]

    def apply(self, call: HttpCall) -> HttpCall:
        """Return the call with the new model and parameters.

        A call for embeddings is returned unchanged, and so is a call to a model that no override applies to.

        Raises:
            CheckreinError: If the new model needs another protocol, if the protocol lacks a parameter, or if it is
                unclear which model to replace.
        """
        if not self or call.protocol.operation != "chat":
            return call
        protocol, url, body = call.protocol, call.url, call.body
        try:
            if (new := self.choose(old := call.request.model)) is None:
                return call
            if new != old:
                _check_protocol(call, new)
                url, body = protocol.with_model(url, body, split_model(new)[1])
            for key, value in self.params.items():
                body = protocol.with_param(url, body, key, value)
        except UNREADABLE as error:
            raise CheckreinError(
                f"--model and --param cannot be applied to a request in {protocol.name}: {describe_exception(error)}"
            ) from error
        if (url, body) == (call.url, call.body):
            return call
        self.has_changed = True
        return dataclasses.replace(call, url=url, body=body)

    def unused(self) -> str | None:
        """Return a message about a model or parameter override that no call has used so far, or None if there is
        none.
        """
        with self._lock:
            called, unmatched = sorted(self._called), list(self._unmatched)
        if called and unmatched:
            old = unmatched[0]
            return (
                f"The agent never called {old}, so --model {old}={self._pairs[old]} changed nothing. "
                f"It called {', '.join(called)}."
            )
        if self and not called:
            flags = ["--model"] * bool(self._only or self._pairs) + ["--param"] * bool(self.params)
            return f"No live model call of the agent was seen, so {' and '.join(flags)} changed nothing."
        return None

    def _is_given_by_prompt(self, old: str) -> bool:
        return self._prompt_model is not None and split_model(self._pairs[old])[1] == old

    def _old_name(self, model: str) -> str | None:
        """Return the `OLD` of the `OLD=NEW` pair that applies to `model`, or None.

        An exact match is preferred to an `OLD` that omits the model's date or region.
        """
        return model if model in self._pairs else next((old for old in self._pairs if is_model(old, model)), None)


def _parse_models(given: list[str]) -> tuple[str | None, dict[str, str]]:
    """Parse the values of `--model`. Return `(NEW, {})` for a single bare name, and `(None, {OLD: NEW})` for pairs."""
    if len(given) == 1 and "=" not in given[0]:
        return given[0], {}
    pairs: dict[str, str] = {}
    for pair in (pair for text in given for pair in text.split(",")):
        old, _, new = (part.strip() for part in pair.partition("="))
        old = split_model(old)[1]
        if not old or not new or "=" in new:
            raise CheckreinError(f"--model takes one NEW, or OLD=NEW for each model to replace, and got {pair!r}.")
        if pairs.setdefault(old, new) != new:
            raise CheckreinError(f"--model replaces {old} twice: with {pairs[old]} and with {new}.")
    return None, pairs


def _check_protocol(call: HttpCall, new: str) -> None:
    """Raise `CheckreinError` if the model `new` does not accept the API format, such as OpenAI's, that `call` uses."""
    (prefix, name), old, spoken = split_model(new), call.request.model, call.protocol.name
    if prefix is None and urlsplit(call.url).hostname in _MAKER_HOSTS:
        prefix = _PREFIX_BY_FAMILY.get(name.partition("-")[0])
    if prefix:
        provider = re.split("[-_]", prefix)[0]
        needed = _PROTOCOLS_BY_PREFIX.get(prefix) or _PROTOCOLS_BY_PREFIX.get(provider, _OPENAI)
        if spoken not in needed:
            raise CheckreinError(
                f"The agent calls {old} in the protocol {spoken}, and {new} needs {' or '.join(needed)}. --model "
                "cannot change the protocol. Change the agent's client or, if its host serves that model too, give "
                "the host's name for it, without a prefix."
            )
    if spoken == "bedrock-invoke":
        before, after = (_BEDROCK_VENDOR.search(model) for model in (old, name))
        if before and after and before[1] != after[1]:
            raise CheckreinError(
                f"The agent calls {old} in the protocol {spoken}, with the body of {before[1]}'s models, and {name} "
                f"needs that of {after[1]}'s. --model cannot change the protocol. Bedrock's Converse serves both."
            )
