"""Writing stored traces to files, for `checkrein export`.

`formats.py` fetches pages of traces from `Store` and writes each format. `tables.py` converts Arrow tables, and also
serves `checkrein sql`.
"""

import lazy_loader

# The names are in __init__.pyi, and each is loaded at its first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
