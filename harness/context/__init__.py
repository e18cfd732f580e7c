"""What goes in the model's window: its budget, and the ways to stay within it."""

from ...core.messages import placed
from .budget import count_tokens, token_budget

__all__ = ["count_tokens", "placed", "token_budget"]
