"""Placeholder API keys for a replay, since most clients cannot be created without a key."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .recording import Recording

_PLACEHOLDER = "replay"
_AWS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
# By the first word of a protocol's or a provider's name. The variables in a group are alternatives.
_GOOGLE = ("GOOGLE_API_KEY", "GEMINI_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY")
_KEYS = {"gemini": _GOOGLE, "gcp": _GOOGLE, "google": _GOOGLE, "azure": ("AZURE_OPENAI_API_KEY",)}
_COMMON = ("openai", "anthropic", "gemini")


@contextmanager
def placeholder_keys(recording: Recording) -> Iterator[None]:
    """During the block, set a placeholder in each unset API key variable that the recording's providers may need.

    The placeholders are removed afterwards. A variable that the replayed code has overwritten is kept.
    """
    missing = _missing_keys(recording)
    os.environ.update(dict.fromkeys(missing, _PLACEHOLDER))
    try:
        yield
    finally:
        for name in missing:
            if os.environ.get(name) == _PLACEHOLDER:
                del os.environ[name]


def unusable_keys(recording: Recording) -> dict[str, str]:
    """Return environment variables that give a replayed command fake API keys for the recording's providers.

    If the command bypasses checkrein's proxy, the provider then refuses the call.
    """
    return {name: _PLACEHOLDER for group in _key_variables(_provider_words(recording)) for name in group}


def _missing_keys(recording: Recording) -> set[str]:
    words = _provider_words(recording)
    missing = {group[0] for group in _key_variables(words) if not any(map(os.environ.get, group))}
    return missing | set(_AWS if words & {"aws", "bedrock"} and not _has_aws_credentials() else ())


def _key_variables(words: set[str]) -> set[tuple[str, ...]]:
    return {_KEYS.get(word, (f"{word.upper()}_API_KEY",)) for word in words}


def _provider_words(recording: Recording) -> set[str]:
    words = {"openai"}
    for step in recording.steps:
        if step.span and not step.tool:
            host = str(step.span.facts.get("server") or "").split(".")[-2:-1]  # such as "groq" in api.groq.com
            named = [step.protocol, step.span.facts.get("provider"), *host]
            words |= {found[0] for name in named if name and (found := re.match("[a-z]+", name.lower()))}
            words |= set(() if step.protocol or step.path else _COMMON)  # any client may have made the call
    return words


def _has_aws_credentials() -> bool:
    """Return whether boto3 finds credentials without asking the network, which a replay blocks."""
    file = Path(os.environ.get("AWS_SHARED_CREDENTIALS_FILE") or "~/.aws/credentials").expanduser()
    return bool(os.environ.get(_AWS[0])) or file.is_file()
