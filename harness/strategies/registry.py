"""Looking a strategy up by name.

Only registered strategies are found. A name is never used to import a module, so a prompt version cannot cause code to
be loaded.
"""

import functools
import inspect
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from ...core.errors import CheckreinError
from ...versions.agent_settings import parse_strategy
from ..loop import react
from ..scope import Strategy
from .plan import plan
from .reflect import reflect
from .search import graph, mcts, tree
from .vote import vote

F = TypeVar("F", bound=Callable[..., Awaitable[Any]])

_BUILT_IN: dict[str, Strategy] = {each.__name__: each for each in (react, plan, reflect, vote, tree, graph, mcts)}
_registered = dict(_BUILT_IN)


def strategy(function: F) -> F:
    """Register a function as a strategy, so that a prompt can choose it by its name.

    Args:
        function: An async function that takes a `Scope` and returns the answer. Its keyword-only parameters with
            defaults are its settings, as in `strategy: name(count=3)`.

    Returns:
        The same function.

    Raises:
        CheckreinError: If the function is not async, or has the name of a built-in strategy.
    """
    is_async = inspect.iscoroutinefunction(function)
    if not is_async:
        raise CheckreinError(f"The strategy {function.__name__} must be an `async def` that takes the scope.")
    if function.__name__ in _BUILT_IN:
        raise CheckreinError(f"There is a built-in strategy named {function.__name__}. Rename yours.")
    _registered[function.__name__] = function
    return function


def strategy_named(text: str, place: str) -> Strategy:
    """Return the strategy that `text` names, such as `vote(samples=7)`, with those settings applied.

    `place` describes where the text came from, for error messages.
    """
    name, settings = parse_strategy(text, place)
    if name not in _registered:
        raise CheckreinError(
            f"{place}: there is no strategy {name}. Name one of {', '.join(_registered)}, "
            "or mark your own function with @strategy in a module that the agent's code imports."
        )
    defaults = getattr(inspect.unwrap(_registered[name]), "__kwdefaults__", None) or {}
    if unknown := settings.keys() - defaults.keys():
        raise CheckreinError(
            f"{place}: the strategy {name} has no setting {min(unknown)}. It takes: {', '.join(defaults) or 'none'}."
        )
    return functools.partial(_registered[name], **settings)
