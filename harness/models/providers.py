"""Look up a model by its name, such as `openai:gpt-4o`. A new provider's prefix is added here."""

from .base import Model


def model_named(spec: str) -> Model:
    """Return the model for `openai:NAME` or `anthropic:NAME`.

    Any other text is a model name for the OpenAI protocol. It may contain colons, as `llama3:8b` does.
    """
    from .anthropic_messages import AnthropicModel
    from .openai_chat import OpenAIModel

    if spec.startswith("anthropic:"):
        return AnthropicModel(spec.removeprefix("anthropic:"))
    return OpenAIModel(spec.removeprefix("openai:"))
