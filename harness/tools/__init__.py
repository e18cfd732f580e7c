"""Tools, from Python functions and from MCP servers.

Start with `base.py`, which turns a function into a `Tool`. `validation.py` coerces arguments and checks outputs, and
`mcp_server.py` offers an MCP server's tools. The `@tool` decorator and the sandbox need the pipeline, so they are one
level up, in `tool_decorator.py` and `sandboxes.py`.
"""

from .base import BadArgumentsError, Context, SchemaTool, Tool, ToolOptions

__all__ = ["BadArgumentsError", "Context", "SchemaTool", "Tool", "ToolOptions"]
