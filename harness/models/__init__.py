"""Model providers. A `Model` turns a `ModelRequest` into a `ModelReply`, or raises `ModelError`.

Start with `base.py`, which defines these classes. Middleware adds retries, fallbacks and tracing to every provider.

To add a provider:

1. Subclass `HostedModel` (`hosted.py`) in a new module, as `anthropic_messages.py` does, and implement `_build_body`
and `_exchange`. Leave the provider's JSON to a protocol in `tracing/protocols/`. A provider that needs no SDK
subclasses `DirectModel`, as `gemini.py` does. A model that needs no HTTP subclasses `Model`, as `scripted.py` does.
2. Add its prefix to `model_named` in `providers.py`, and the parameters that it accepts to `_ACCEPTED_PARAMS` in
`hosted.py`.
3. Add any error codes of its own to `faults.py`, and any stop reasons to `base.py`.
"""

from .base import Model, ModelError, ModelReply, ModelRequest, ToolSpec
from .providers import model_named

__all__ = ["Model", "ModelError", "ModelReply", "ModelRequest", "ToolSpec", "model_named"]
