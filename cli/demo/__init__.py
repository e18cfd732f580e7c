"""The demo and the starter project: agents for a small shop, which run on simulated models.

Start at `commands.py`, which has `checkrein demo` and `checkrein init`. `folder.py` keeps the demo's data apart from
the user's data. `history.py` simulates two weeks of the shop's traffic, which the demo calls its history. `starter/`
holds the files that `init` copies.
"""

import lazy_loader

# The names are listed in __init__.pyi, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
