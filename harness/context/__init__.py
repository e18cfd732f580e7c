"""Context management: keep each request within the model's context window.

Start with `window.py`, the turn middleware. It uses:

- `budget.py` to measure a request and find the window's size;
- `paging.py` to split long tool results into pages;
- `history.py` to drop or summarize earlier messages;
- `large_inputs.py` to read an input that is larger than the window.

`selection.py` picks examples and tools once per task. Token counts and embeddings can differ between machines, so any
decision based on them is made inside `scope.recorded`, and a replay reuses it.
"""

from .budget import count_tokens, token_budget
from .paging import PAGER

__all__ = ["PAGER", "count_tokens", "token_budget"]
