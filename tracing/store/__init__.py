"""The services over stored spans and scores."""

import lazy_loader

# The names are in __init__.pyi. Each is loaded at its first use, so that an agent's process loads only the writer.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
