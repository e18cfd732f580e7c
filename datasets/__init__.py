"""The example agent's cases and prompts."""

__all__: list[str] = []
