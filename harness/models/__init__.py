"""Model providers. Each turns a `ModelRequest` into a `ModelReply`, or raises `ModelError`."""

from .base import Model, ModelError, ModelReply, ModelRequest

__all__ = ["Model", "ModelError", "ModelReply", "ModelRequest", "model_named"]


def model_named(spec: str) -> Model:
    """`openai:NAME`, or a bare name, which may hold colons of its own as `llama3:8b` does."""
    from .openai_chat import OpenAIModel

    return OpenAIModel(spec.removeprefix("openai:"))
