"""`checkrein mcp`: tools with which a coding assistant reads the stored data. It needs the extra `mcp`.

- `protocol.py` lists the tools, and serves them on the official SDK. Add a new tool there.
- `trace_tools.py` and `release_tools.py` are the tools. They call only operations that a `read` key may call.
- `arguments.py` has the arguments that every tool takes. The filters are in `server/selection.py`.
- `answers.py` writes every answer. It bounds the size, and marks the data as untrusted.
"""

from .answers import MAX_ANSWER_BYTES
from .protocol import create_server, serve_stdio

__all__ = ["MAX_ANSWER_BYTES", "create_server", "serve_stdio"]
