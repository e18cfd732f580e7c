"""The services over stored spans and scores, and their maintenance.

`SpanWriter` (`writer.py`) stores spans and scores, and needs no heavy library. `Store` (`service.py`) runs the queries
of `tracing.queries`, and compacts and prunes. Both work on the storage that `storages.py` chooses: files
(`tracing.storage`) or ClickHouse (`tracing.clickhouse`). `background.py` is the process that maintains a workspace.
"""

import lazy_loader

# The names are in __init__.pyi, and each is loaded at its first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
