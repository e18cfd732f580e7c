"""Embedding models, either at an OpenAI-compatible server or in this process."""

from __future__ import annotations

import functools
import os
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias
from urllib.parse import urlsplit

from ...core.concurrency import call_nonblocking
from ...core.errors import CheckreinError, describe_exception, missing_extra
from ...tracing.protocols import UNREADABLE, Body, WireRequest
from ...tracing.protocols.openai_embeddings import OpenAIEmbeddings
from ...tracing.sdk.hooks import bypass_hooks
from .base import ModelError
from .faults import model_error
from .network import StreamRelay
from .openai_chat import OpenAIModel, openai_client

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from ...core.settings import EmbeddingSettings

Vectors: TypeAlias = "NDArray[np.float32]"

LOCAL_FILES = ("onnx/model.onnx", "tokenizer.json")
LOCAL_TOKENS = 256
TIMEOUT_SECONDS = 30

_PROTOCOL = OpenAIEmbeddings()
_loading = threading.Lock()


@dataclass(frozen=True)
class Embedded:
    """The vectors for a batch of texts, with the call's tokens and any billed cost."""

    vectors: Vectors
    tokens: int | None
    billed_usd: float | None = None


class HostedEmbedder(OpenAIModel):
    """An embedding model at an OpenAI-compatible server."""

    @property
    def location(self) -> str:
        """Where the model is served. It is part of the key of cached vectors."""
        return self.base_url

    async def embed(self, texts: list[str]) -> Embedded:
        import numpy as np

        self.check()
        messages = [{"role": "user", "content": text} for text in texts]
        request = WireRequest(self.name, messages, params={"encoding_format": "float"})
        body = await StreamRelay().run(self._post(_PROTOCOL.write_request(request)))
        try:
            reply = _PROTOCOL.read_reply(body, request)
            vectors = np.array(reply.embeddings, np.float32)
            if vectors.ndim != 2 or len(vectors) != len(texts) or not np.isfinite(vectors).all():
                raise ValueError(f"it lacks a vector for each of the {len(texts)} texts")
            return Embedded(vectors, reply.usage.input_tokens, reply.billed_usd)
        except UNREADABLE as error:
            raise ModelError(
                f"{self._address} gave embeddings that cannot be read: {describe_exception(error)}"
            ) from error

    async def _post(self, body: Body) -> Any:
        import openai

        client = openai_client(self.base_url, self._key(), os.getpid())
        try:
            with bypass_hooks():
                return await client.post("/embeddings", cast_to=object, body=body, options={"timeout": TIMEOUT_SECONDS})
        except openai.APIStatusError as error:
            raise model_error(error.status_code, error.body, error.response.headers) from error
        except (openai.APIConnectionError, ValueError) as error:
            raise self._connection_error(error) from error


@dataclass(frozen=True)
class LocalEmbedder:
    """An ONNX sentence encoder with mean pooling, run in this process."""

    name: str  # a Hugging Face repository, or a folder
    location: Path  # the path of `name`, used if it is a folder
    provider = "local"
    server = None

    async def embed(self, texts: list[str]) -> Embedded:
        embedded: Embedded = await call_nonblocking(self._embed, texts)
        return embedded

    def _embed(self, texts: list[str]) -> Embedded:
        import numpy as np

        with _loading:
            tokenizer, session = _load(self.name, self.location)
        vectors, tokens = [], 0
        for text in texts:  # one at a time, so that no padding is needed
            encoded = tokenizer.encode(text)
            given = {"input_ids": encoded.ids, "attention_mask": encoded.attention_mask}
            inputs = {each.name: np.array([given.get(each.name, encoded.type_ids)]) for each in session.get_inputs()}
            vectors.append(session.run(None, inputs)[0][0].mean(axis=0))
            tokens += len(encoded.ids)
        return Embedded(np.array(vectors), tokens, billed_usd=0.0)


Embedder = HostedEmbedder | LocalEmbedder


def embedder_for(settings: EmbeddingSettings, project: Path) -> Embedder:
    """Return the embedding model that the `[embeddings]` settings name.

    If they name a local model by its folder, a relative path starts from the folder `project`.
    """
    provider, _, name = settings.model.partition(":")
    if provider == "local":
        return LocalEmbedder(name, project / name)
    if settings.base_url is None:
        return HostedEmbedder(name, api_key=settings.api_key)
    url = str(settings.base_url)
    is_openai = urlsplit(url).hostname == urlsplit(OpenAIModel.default_url).hostname
    # Never send OPENAI_API_KEY to another server.
    return HostedEmbedder(name, base_url=url, api_key=settings.api_key or (None if is_openai else "none"))


@functools.lru_cache(maxsize=2)
def _load(name: str, folder: Path) -> tuple[Any, Any]:
    """Return a local model's tokenizer and ONNX session, downloading its files if needed."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        import huggingface_hub
        import onnxruntime
        import tokenizers
    except ImportError as error:
        raise CheckreinError(
            missing_extra(f"The embedding model local:{name}", "embeddings")
            + ' Or name a hosted one under [embeddings] in checkrein.toml: model = "openai:text-embedding-3-small".'
        ) from error
    onnxruntime.disable_telemetry_events()

    def fetch(file: str) -> str:
        cached = huggingface_hub.try_to_load_from_cache(name, file)  # makes no network request
        return cached if isinstance(cached, str) else str(huggingface_hub.hf_hub_download(name, file))

    try:
        weights, vocabulary = (str(folder / file) if folder.is_dir() else fetch(file) for file in LOCAL_FILES)
        return _read_tokenizer(tokenizers, vocabulary), onnxruntime.InferenceSession(
            weights, providers=["CPUExecutionProvider"]
        )
    except Exception as error:
        raise CheckreinError(
            f"The embedding model local:{name} cannot be loaded: {describe_exception(error)}. Under [embeddings] in "
            f"checkrein.toml, name a Hugging Face repository or a folder that holds {' and '.join(LOCAL_FILES)}."
        ) from error


def _read_tokenizer(tokenizers: Any, path: str) -> Any:
    """Return a tokenizer that cuts a text to `LOCAL_TOKENS`, and does not pad it."""
    tokenizer = tokenizers.Tokenizer.from_file(path)
    if hasattr(tokenizer, "compile"):
        tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(LOCAL_TOKENS)
        return tokenizer.compile()
    tokenizer.no_padding()  # before version 1, which LiteLLM and CrewAI do not accept
    tokenizer.enable_truncation(LOCAL_TOKENS)
    return tokenizer
