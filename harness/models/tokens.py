"""Local token counting, for the context window and for replies whose provider reported no usage."""

import contextlib
import dataclasses
import functools
import hashlib
import math
import os
import string
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ...core.jsontext import to_json
from ...core.messages import Message, message_text, tool_calls
from ...core.usage import Usage
from .base import ModelReply, ModelRequest

CountTokens = Callable[[str], int]

TOKENS_AROUND_A_MESSAGE = 3
_VOCABULARY_TIMEOUT_SECONDS = 5
_VOCABULARY_URL = "https://openaipublic.blob.core.windows.net/encodings/{}.tiktoken"
_VOCABULARIES = ("o200k_base", "cl100k_base")  # the first is the fallback for an unknown model
_DIGITS_AND_PUNCTUATION = (string.digits + string.punctuation).encode()


class Tokenizer(NamedTuple):
    """A named function that counts the tokens in a text."""

    name: str  # a tiktoken vocabulary's name, or "estimate"
    count: CountTokens
    is_own: bool = False  # whether this is the vocabulary that the model really uses


def fill_in_usage(request: ModelRequest, reply: ModelReply) -> Usage:
    """Return the reply's usage with missing token counts estimated, and marked as estimated."""
    counted, given = count_usage(request, reply.message, tokenizer_for(request.model.name).count), reply.usage
    return dataclasses.replace(
        given,
        input_tokens=counted.input_tokens if given.input_tokens is None else given.input_tokens,
        output_tokens=counted.output_tokens if given.output_tokens is None else given.output_tokens,
        estimated=True,
    )


def count_usage(request: ModelRequest, answer: Message, count: CountTokens) -> Usage:
    """Estimate the input and output tokens of a call."""
    sent = sum(count_message(message, count) for message in request.messages)
    tools = count(to_json(request.tools)) if request.tools else 0
    return Usage(sent + tools + TOKENS_AROUND_A_MESSAGE, count(_text(answer)), estimated=True)


def count_roughly(text: str) -> int:
    """Estimate tokens at four bytes each, which is close for English prose."""
    return math.ceil(len(text.encode(errors="replace")) / 4)


def rough_input_tokens(request: ModelRequest) -> int:
    return count_usage(request, {}, count_roughly).input_tokens or 0


def count_message(message: Message, count: CountTokens) -> int:
    return TOKENS_AROUND_A_MESSAGE + count(message["role"]) + count(_text(message))


def tokenizer_for(model: str) -> Tokenizer:
    """Return a tiktoken tokenizer if a vocabulary is cached on this machine, and otherwise an estimator."""
    return _tokenizer(model, os.environ.get("TIKTOKEN_CACHE_DIR") or os.environ.get("DATA_GYM_CACHE_DIR"))


@functools.lru_cache(maxsize=256)
def _tokenizer(model: str, folder: str | None) -> Tokenizer:
    rough = Tokenizer("estimate", _estimate)
    present = [name for name in _VOCABULARIES if _cache_file(name, folder).exists()]
    if not present:
        return rough
    import tiktoken

    try:
        own = tiktoken.encoding_name_for_model(model)
    except KeyError:
        own = None
    name = own if own in present else present[0]
    count = _load(name, folder)
    return Tokenizer(name, count, name == own) if count else rough


def _estimate(text: str) -> int:
    """Estimate tokens at five bytes each, plus half a token for each digit or punctuation mark.

    This is close for prose, code and JSON alike.
    """
    data = text.encode(errors="replace")
    return math.ceil((2 * len(data) + 5 * (len(data) - len(data.translate(None, _DIGITS_AND_PUNCTUATION)))) / 10)


def _text(message: Message) -> str:
    return message_text(message) + "".join(call.name + call.arguments for call in tool_calls(message))


def _cache_file(name: str, folder: str | None) -> Path:
    """Return the path where tiktoken caches a vocabulary. tiktoken has no API for this."""
    file_name = hashlib.sha1(_VOCABULARY_URL.format(name).encode()).hexdigest()
    return Path(folder or Path(tempfile.gettempdir(), "data-gym-cache"), file_name)


@functools.cache
def _load(name: str, folder: str | None) -> CountTokens | None:
    """Load the tiktoken vocabulary `name`, and return a function that counts a text's tokens with it.

    Return None if loading fails or takes too long. Loading runs in a thread so that it can be abandoned: if the cached
    file is damaged, tiktoken downloads it again, with no timeout.
    """
    import tiktoken

    loaded: list[tiktoken.Encoding] = []

    def load() -> None:
        with contextlib.suppress(Exception):  # on failure, the caller falls back to estimates
            loaded.append(tiktoken.get_encoding(name))

    loading = threading.Thread(target=load, name="checkrein-vocabulary", daemon=True)
    loading.start()
    loading.join(_VOCABULARY_TIMEOUT_SECONDS)
    return (lambda text: len(loaded[0].encode_ordinary(text))) if loaded else None
