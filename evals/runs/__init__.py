"""Runs: the stored results of one version over one dataset.

`trial` has the stored records, and `RunLog` reads and writes them in the catalog. `Run` is what users get from
`load_run`: the trials, with their costs and the summaries from `summary`.
"""

import lazy_loader

# The names are listed in __init__.pyi, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
