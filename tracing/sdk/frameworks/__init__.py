"""Support for agent frameworks: their instrumentations, and hooks where they run a tool.

`langchain_tools.py`, `pydantic_ai_tools.py` and `agents_sdk_tools.py` each turn their framework's tool calls into a
`FrameworkCall` (`calls.py`). `dispatch.py` records that call (`tool_spans.py`), or gives it to the handler that the
harness sets for a replay, a fork or a shadow. `registry.py` knows which tools the hooks reach, and which are read
tools. `values.py` rebuilds recorded results and errors. No framework is imported here unless the application imports
it.
"""

import lazy_loader

# The names are in __init__.pyi, and each is loaded at its first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
