"""Ways of working. A strategy is an async function that takes a scope and returns the answer."""

from ..loop import react
from ..scope import Scope
from .choosing import strategy
from .moves import decide, draft, parallel, tell

__all__ = ["Scope", "decide", "draft", "parallel", "react", "strategy", "tell"]
