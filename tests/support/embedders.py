"""Embedding models for tests."""

import collections
import re
import zlib

import pytest
from huggingface_hub.constants import HF_HUB_CACHE

from .model_server import ModelServer, Raw
from .outside import CHECKOUT, absent


def by_words(request):
    """Return an embeddings API response in which texts that share more words are more similar."""
    data, tokens = [], 0
    for index, text in enumerate(request["input"]):
        vector = [0.0] * 512
        for word in re.findall(r"[^\W_]+", text.lower()):
            vector[zlib.crc32(word.encode()) % 512] += 1
            tokens += 1
        data.append({"index": index, "embedding": vector})
    return Raw(200, {"data": data, "model": request["model"], "usage": {"prompt_tokens": tokens}})


@pytest.fixture
def embedder(monkeypatch):
    """A server in place of the paid embedding model."""
    monkeypatch.setattr("checkrein.harness.context.embeddings._cache", collections.OrderedDict())
    with ModelServer() as server:
        server.respond = by_words
        monkeypatch.setenv("CHECKREIN_EMBEDDINGS__MODEL", "openai:text-embedding-3-small")
        monkeypatch.setenv("CHECKREIN_EMBEDDINGS__BASE_URL", server.url)
        yield server


@pytest.fixture
def real_embedder(monkeypatch):
    """The default model, which the set-up has downloaded."""
    if not (CHECKOUT / ".tools" / "embedder" / "ready").exists():
        absent("needs the embedding model: run `make .tools/embedder/ready`")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", HF_HUB_CACHE)
    monkeypatch.setattr("checkrein.harness.context.embeddings._cache", collections.OrderedDict())
