"""The demo and the starter project: a support agent for a small shop, which runs on a simulated model.

`commands.py` has `checkrein demo` and `checkrein init`. `starter/` holds the files that `init` copies.
"""

import lazy_loader

# The names are listed in __init__.pyi, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
