"""Evaluate an agent on a dataset, and find out whether a change made it better.

The public names are exported here. Each package below imports only those listed after it.

- `blame_analysis`, `judges`, `importers` and `bills`: features that build on runs and tables.
- `runner`: `evaluate`, which runs trials and stores them.
- `comparisons`: `compare`, verdicts and gates.
- `scorers`: the built-in scorers and the LLM judge. Its docstring says how to add one.
- `runs` and `datasets`: results, and the cases that they come from.
- `reports`, `tables` and `statistics`: output formats, input formats and formulas.
"""

import lazy_loader

# The names are listed in __init__.pyi, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
