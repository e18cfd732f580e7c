"""Prompt versions: their files, their registry, and which one a task gets."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
