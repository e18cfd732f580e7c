"""Strategies: the control flow by which an agent reaches its answer.

A strategy is an async function that takes a `Scope` and returns the answer. The default is `react`, and `primitives.py`
has the building blocks of the others. Register your own with `@strategy`. To add a built-in one, write it in a module
here (`reflect.py` is a short example) and list it in `registry.py`.

The prompts in these modules are sent to models, so changing one makes older recordings diverge.
"""

from ..loop import react
from ..scope import Scope
from .primitives import decide, draft, parallel, tell
from .registry import strategy

__all__ = ["Scope", "decide", "draft", "parallel", "react", "strategy", "tell"]
