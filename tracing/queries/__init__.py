"""The queries over stored spans, and their arguments and results.

`records.py` has the arguments and results, such as `Filter` and `CostReport`, and `cost_text.py` puts reports into
words. The other modules hold the SQL, which is written for DuckDB and translated for ClickHouse.

To add a query, write a function that takes a `Snapshot` and gets its conditions from `filters.py`, put its result's
class in `records.py`, and offer it as an operation of `Store` in `store/service.py`.
"""

import lazy_loader

# The names are in __init__.pyi, and each is loaded at its first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
