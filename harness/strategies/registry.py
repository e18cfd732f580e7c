"""From a prompt's `strategy` to a function. The name is only looked up, so no version can name code to import."""

import functools
import inspect
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from ...core.errors import CheckreinError
from ...versions.agent_settings import parse_strategy
from ..loop import react, run_strategy
from ..scope import Scope, Strategy
from .plan import plan
from .reflect import reflect
from .search import graph, mcts, tree
from .vote import vote

F = TypeVar("F", bound=Callable[..., Awaitable[Any]])

_BUILT_IN: dict[str, Strategy] = {each.__name__: each for each in (react, plan, reflect, vote, tree, graph, mcts)}
_known = dict(_BUILT_IN)


def strategy(function: F) -> F:
    """Let prompts choose a function by its name. Its keyword-only parameters are its settings."""
    is_async = inspect.iscoroutinefunction(function)
    if not is_async:
        raise CheckreinError(f"The strategy {function.__name__} must be an `async def` that takes the scope.")
    if function.__name__ in _BUILT_IN:
        raise CheckreinError(f"There is a built-in strategy named {function.__name__}. Rename yours.")
    _known[function.__name__] = function
    return function


async def follow_strategy(scope: Scope) -> Any:
    return await run_strategy(scope, scope.agent.strategy_for(scope.prompt), repair_with=react)


def strategy_named(text: str, place: str) -> Strategy:
    name, settings = parse_strategy(text, place)
    if name not in _known:
        raise CheckreinError(
            f"{place}: there is no strategy {name}. Name one of {', '.join(_known)}, "
            "or mark your own function with @strategy in a module that the agent's code imports."
        )
    takes = getattr(inspect.unwrap(_known[name]), "__kwdefaults__", None) or {}
    if unknown := settings.keys() - takes.keys():
        raise CheckreinError(
            f"{place}: the strategy {name} has no setting {min(unknown)}. It takes: {', '.join(takes) or 'none'}."
        )
    return functools.partial(_known[name], **settings)
