"""Tracks which of the frameworks' tools checkrein can intercept, and which were declared as read tools."""

import atexit
import difflib
import gc
from collections.abc import Callable, Iterable
from typing import Any

from ....core.errors import CheckreinError, warn_once

_reads: set[str] = set()
_hooked: set[str] = set()  # the tools whose calls pass through a hook, or need none
_requested: set[str] = set()  # those that a model has called in a replay, a fork or a shadow
_tool_classes: dict[type, Callable[[Any], bool]] = {}


def declare_reads(tools: Iterable[str]) -> None:
    """Declare the tools named in `tools` to be read tools, which may run in a fork or a shadow.

    Raise `CheckreinError` if an item is not a non-empty string.
    """
    given = [tools] if isinstance(tools, str) or not isinstance(tools, Iterable) else list(tools)
    if wrong := [each for each in given if not isinstance(each, str) or not each]:
        raise CheckreinError(f'`reads` takes the names of tools, such as reads=["get_order"], and not {wrong[0]!r}.')
    if given and not _reads:
        atexit.register(_warn_at_exit)
    _reads.update(given)


def is_read(name: str) -> bool:
    """Return whether `tracing.init(reads=...)` declared the tool `name` to be a read tool."""
    return name in _reads


def note_hooked(names: Iterable[str]) -> None:
    """Mark these tools as safe for a replay, because their calls are intercepted or run no application code."""
    _hooked.update(names)


def note_unhooked(names: Iterable[str]) -> None:
    """Mark these tools as ones whose calls cannot be intercepted.

    This undoes an earlier `note_hooked` for another tool with the same name.
    """
    _hooked.difference_update(names)


def note_tool_class(kind: type, hook: Callable[[Any], bool] = lambda _: False) -> None:
    """Remember a framework's tool class, so that tools created before the hooks were installed can be found later.

    `hook` takes one such tool and tries to hook it. It returns whether the tool's calls are intercepted from then on.
    """
    _tool_classes[kind] = hook


def is_hooked(name: str) -> bool:
    """Return whether checkrein is sure to intercept a framework's call of the tool `name`.

    Call this before the framework receives the model's request for the tool, because it may have to hook the tool
    first. True does not prove that the agent runs the tool through its framework: the agent's own code might call the
    function directly.
    """
    if name not in _hooked:
        same = [hook(tool) for tool, hook in _existing_tools() if tool.name == name]
        if not same or not all(same):
            return False
        _hooked.add(name)
    _requested.add(name)
    return True


def was_requested(name: str) -> bool:
    """Return whether `is_hooked` has returned True for the tool `name`.

    If so, a model has asked for that tool in a replay, a fork or a shadow.
    """
    return name in _requested


def warn_of_unknown_reads() -> None:
    """Warn about each name in `tracing.init(reads=...)` that matches no tool of a hooked framework."""
    if _reads <= _hooked:
        return
    known = _hooked | {tool.name for tool, _ in _existing_tools()}
    for name in sorted(_reads - known):
        close = difflib.get_close_matches(name, known, 1)
        advice = f"Did you mean {close[0]}?" if close else 'Declare any other read with @tool(effect="read").'
        warn_once(
            f"tracing.init(reads=...) names {name}, which matches no tool of LangChain, LangGraph, pydantic-ai or the "
            f"Agents SDK in this process. {advice}"
        )


def _warn_at_exit() -> None:
    if _hooked:  # A process that ran no agent may not have defined its tools.
        warn_of_unknown_reads()


def _existing_tools() -> list[tuple[Any, Callable[[Any], bool]]]:
    """Return `(tool, hook)` for each framework tool in this process, where `hook` comes from `note_tool_class`.

    No framework keeps a list of its tools, so this searches all objects that the garbage collector tracks.
    """
    hooks = {each: hook for kind, hook in _tool_classes.items() for each in _with_subclasses(kind)}
    by_id = {id(kind): hook for kind, hook in hooks.items()}  # Not every class on the heap can be hashed.
    found = [(each, by_id[id(type(each))]) for each in (gc.get_objects() if by_id else ()) if id(type(each)) in by_id]
    return [(tool, hook) for tool, hook in found if isinstance(getattr(tool, "name", None), str)]


def _with_subclasses(kind: type) -> list[type]:
    children: list[type] = type.__subclasses__(kind)
    return [kind, *(each for child in children for each in _with_subclasses(child))]
