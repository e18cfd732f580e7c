"""Long-term memory: the notes, facts and lessons that an agent keeps about one user across tasks.

Start with `lifecycle.py`, which recalls memories before a task and saves new ones after it. `extraction.py` asks the
model what to save, `access.py` redacts and embeds it, and `store.py` stores and ranks it.
"""

import lazy_loader

# The names are listed in __init__.pyi, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
