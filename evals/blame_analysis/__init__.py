"""Finding which commit, or which part of a change between two versions, made cases worse.

Start at `analysis.blame`. `parts` splits a change of prompt into edits that can be reverted one by one, and `search`
decides which to revert and tests the results. For two revisions, `commit_search` first finds the commit, and `commits`
splits that commit into edits. `variants` runs the trials of both searches, and `findings` reports the result.
"""

import lazy_loader

# The names are listed in __init__.pyi, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
