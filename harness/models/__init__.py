"""Model providers. Each turns a `ModelRequest` into a `ModelReply`, or raises `ModelError`."""

from .base import Model, ModelError, ModelReply, ModelRequest
from .providers import model_named

__all__ = ["Model", "ModelError", "ModelReply", "ModelRequest", "model_named"]
