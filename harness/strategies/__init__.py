"""Ways of working. A strategy is an async function that takes a scope and returns the answer."""

from ..loop import react
from ..scope import Scope
from .primitives import decide, draft, parallel, tell
from .registry import strategy

__all__ = ["Scope", "decide", "draft", "parallel", "react", "strategy", "tell"]
