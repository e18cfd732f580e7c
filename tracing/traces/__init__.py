"""Assembles the spans of one trace into a `Trace`.

Start with `trace.py`. `finalize.py` derives the facts that need the whole trace, and compaction runs the same code.
It builds the span tree (`tree.py`) and decides which spans are real calls (`calls.py`), so that each token counts
once. `conversation.py` reads a trace as a list of messages.
"""

import lazy_loader

# The names are in __init__.pyi, and each is loaded at its first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
