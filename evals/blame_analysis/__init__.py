"""Finding which part of a change between two versions made cases worse.

Start at `analysis.blame`. `parts` splits the change into edits that can be reverted one by one, `search` decides which
to revert and tests the results, and `findings` reports them.
"""

import lazy_loader

# The names are listed in __init__.pyi, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
