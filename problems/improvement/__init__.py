"""Proposing a better prompt, and testing it on cases that the search never saw.

Start with `workflow.improve`. It runs these steps:

- `split.py` divides the cases between the search and the final comparison.
- `search.py` has gepa search for a prompt. `proposer.py` asks a model for each new text, and `templates.py` checks it.
- `drafts.py` writes the best prompt to a file, and `result.py` reports the comparison.

`service.ImprovementLog` stores the progress (`records.py`), for a resume and so that no case is held out twice.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
