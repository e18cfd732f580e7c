"""Proposing a better prompt, and testing it on cases that the search never saw.

Start with `workflow.improve`. It runs these steps:

- `split.py` divides the cases between the search and the final comparison.
- `search.py` searches for a prompt with the gepa package. `proposer.py` asks a model for each new template, and
  `templates.py` checks that template.
- `drafts.py` writes the best prompt to a file, and `result.py` reports the comparison.

`service.ImprovementLog` stores the progress, in the form that `records.py` defines. That lets an improvement resume,
and tells later improvements which held-out cases have been used.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
