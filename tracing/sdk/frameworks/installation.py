"""Hooks each framework that the application has imported or imports later."""

import functools
import logging
from collections.abc import Callable
from typing import Any

from ..hooks import hook_on_import
from .agents_sdk_tools import hook_agents_sdk
from .langchain_tools import hook_langchain, hook_langgraph
from .pydantic_ai_tools import hook_output_tools, hook_pydantic_ai

logger = logging.getLogger("checkrein")

_HOOKS: dict[str, Callable[[Any], None]] = {
    "langchain_core.tools.base": hook_langchain,
    "langgraph.pregel": hook_langgraph,
    "pydantic_ai.toolsets.combined": hook_pydantic_ai,
    "pydantic_ai._output": hook_output_tools,
    "agents": hook_agents_sdk,
}


def install_tool_hooks() -> None:
    """Hook the tool calls of LangChain, pydantic-ai and the Agents SDK, even for tools that already exist.

    A second call does nothing.
    """
    for name, hook in _HOOKS.items():
        hook_on_import(name, functools.partial(_hook, hook))


def _hook(hook: Callable[[Any], None], module: Any) -> None:
    """Apply `hook` to a framework's `module`.

    A hook checks that it is compatible with the framework before it marks any tool as intercepted. So if the hook
    fails, a replay refuses that framework's tools instead of running them.
    """
    try:
        hook(module)
    except Exception as error:
        logger.warning(
            "checkrein does not support this version of %s (%r), so a replay needs @tool on each of its tools.",
            module.__name__.partition(".")[0],
            error,
        )
