"""Token counts for a live reply whose provider left them out."""

import contextlib
import dataclasses
import functools
import hashlib
import math
import os
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

from ...core.jsontext import to_json
from ...core.messages import Message, message_text, tool_calls
from ...core.usage import Usage
from .base import ModelReply, ModelRequest

Counter = Callable[[str], int]

_TOKENS_AROUND_A_MESSAGE = 3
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
    if not _is_cached(name):
        _download_once(name)
        return count_roughly
    encoding = tiktoken.get_encoding(name)
    return lambda text: len(encoding.encode_ordinary(text))


def _text(message: Message) -> str:
    return message_text(message) + "".join(call.name + call.arguments for call in tool_calls(message))


def _is_cached(name: str) -> bool:
    """tiktoken cannot be asked this, and its download has no time limit."""
    folder = os.environ.get("TIKTOKEN_CACHE_DIR") or os.environ.get("DATA_GYM_CACHE_DIR")
    file_name = hashlib.sha1(_VOCABULARY_URL.format(name).encode()).hexdigest()
    return Path(folder or Path(tempfile.gettempdir(), "data-gym-cache"), file_name).exists()


@functools.cache
def _download_once(name: str) -> None:
    import tiktoken

    def download() -> None:
        with contextlib.suppress(Exception):  # offline, the counts stay rough
            tiktoken.get_encoding(name)

    threading.Thread(target=download, name="checkrein-vocabulary", daemon=True).start()
