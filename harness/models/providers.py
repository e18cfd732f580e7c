from .base import Model


def model_named(spec: str) -> Model:
    """`openai:NAME`, `anthropic:NAME`, or a bare name for `openai`, which may hold colons as `llama3:8b` does."""
    from .anthropic_messages import AnthropicModel
    from .openai_chat import OpenAIModel

    if spec.startswith("anthropic:"):
        return AnthropicModel(spec.removeprefix("anthropic:"))
    return OpenAIModel(spec.removeprefix("openai:"))
