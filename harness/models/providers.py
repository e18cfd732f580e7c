"""Look up a model by its name, such as `openai:gpt-6-luna`.

To add a provider, add its prefix here, and list the parameters that it accepts in `hosted.py`.
"""

import functools
from collections.abc import Callable

from .base import Model


def model_named(spec: str) -> Model:
    """Return the model for `PREFIX:NAME`, where the prefix names a provider.

    Any other text is a model name for the OpenAI protocol. It may contain colons, as `llama3:8b` does.
    """
    from .anthropic_messages import AnthropicModel
    from .bedrock import BedrockModel
    from .gemini import GeminiModel, VertexModel
    from .openai_chat import OpenAIModel

    classes: dict[str, Callable[[str], Model]] = {
        "openai": OpenAIModel,
        "openai-chat": functools.partial(OpenAIModel, api="chat"),
        "openai-responses": functools.partial(OpenAIModel, api="responses"),
        "anthropic": AnthropicModel,
        "gemini": GeminiModel,
        "vertex": VertexModel,
        "bedrock": BedrockModel,
    }
    prefix, colon, name = spec.partition(":")
    return classes[prefix](name) if colon and prefix in classes else OpenAIModel(spec)
