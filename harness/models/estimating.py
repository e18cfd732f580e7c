"""Token counts for a live reply whose provider left them out."""

import contextlib
import dataclasses
import functools
import hashlib
import math
import os
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

from ...core.jsontext import to_json
from ...core.messages import Message, message_text, tool_calls
from ...core.usage import Usage
from .base import ModelReply, ModelRequest

Counter = Callable[[str], int]

_TOKENS_AROUND_A_MESSAGE = 3
_SECONDS_TO_READ_A_VOCABULARY = 5
_VOCABULARY_URL = "https://openaipublic.blob.core.windows.net/encodings/{}.tiktoken"


def fill_in_usage(request: ModelRequest, reply: ModelReply) -> Usage:
    counted, given = count_usage(request, reply.message, counter_for(request.model.name)), reply.usage
    return dataclasses.replace(
        given,
        input_tokens=counted.input_tokens if given.input_tokens is None else given.input_tokens,
        output_tokens=counted.output_tokens if given.output_tokens is None else given.output_tokens,
        estimated=True,
    )


def count_usage(request: ModelRequest, answer: Message, count: Counter) -> Usage:
    sent = sum(_TOKENS_AROUND_A_MESSAGE + count(m["role"]) + count(_text(m)) for m in request.messages)
    tools = count(to_json(request.tools)) if request.tools else 0
    return Usage(sent + tools + _TOKENS_AROUND_A_MESSAGE, count(_text(answer)), estimated=True)


def count_roughly(text: str) -> int:
    """Four bytes a token, which is near for English prose."""
    return math.ceil(len(text.encode(errors="replace")) / 4)


def counter_for(model: str) -> Counter:
    """tiktoken if its vocabulary is on this machine. Otherwise a rough count, while a download starts aside."""
    import tiktoken

    try:
        name = tiktoken.encoding_name_for_model(model)
    except KeyError:
        name = "o200k_base"
    return _vocabulary(name, _cache_file(name)).counter()


def _text(message: Message) -> str:
    return message_text(message) + "".join(call.name + call.arguments for call in tool_calls(message))


def _cache_file(name: str) -> Path:
    """Where tiktoken keeps a vocabulary. It cannot be asked."""
    folder = os.environ.get("TIKTOKEN_CACHE_DIR") or os.environ.get("DATA_GYM_CACHE_DIR")
    file_name = hashlib.sha1(_VOCABULARY_URL.format(name).encode()).hexdigest()
    return Path(folder or Path(tempfile.gettempdir(), "data-gym-cache"), file_name)


class _Vocabulary:
    """Loads in a thread, since tiktoken downloads one that is missing or damaged, and with no time limit."""

    def __init__(self, name: str, cache_file: Path) -> None:
        self._count: Counter = count_roughly
        self._wait_until = time.monotonic() + (_SECONDS_TO_READ_A_VOCABULARY if cache_file.exists() else 0)
        self._loading = threading.Thread(target=self._load, args=(name,), name="checkrein-vocabulary", daemon=True)
        self._loading.start()

    def counter(self) -> Counter:
        self._loading.join(max(self._wait_until - time.monotonic(), 0))
        return self._count

    def _load(self, name: str) -> None:
        import tiktoken

        with contextlib.suppress(Exception):  # offline, the counts stay rough
            encoding = tiktoken.get_encoding(name)
            self._count = lambda text: len(encoding.encode_ordinary(text))


_vocabulary = functools.cache(_Vocabulary)
