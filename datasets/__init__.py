"""The example agent's cases and prompts."""
