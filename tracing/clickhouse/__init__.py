"""Spans and scores in ClickHouse, used instead of files when CHECKREIN_STORE is set. It needs the `clickhouse` extra.

The queries, the finalization and the pruning rules are the same as for files. Start with `storage.py`. `round_log.py`
says which rows are committed and not replaced. `reader.py` and `translation.py` run the DuckDB queries on ClickHouse.
"""

import lazy_loader

# The names are in __init__.pyi, and each is loaded at its first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
