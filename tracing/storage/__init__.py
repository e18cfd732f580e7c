"""How spans are stored: their columns, their finalization, the views that queries read, and the storage in files.

Other packages reach this one through the services in `tracing.store`. To follow a span, read `file_storage.py` (an
append), `manifest.py` (the catalog's list of files), `compaction.py` and `snapshot.py` (what a query sees).
`tracing.clickhouse` reuses the columns, the finalization and the snapshot, and replaces the files.
"""

import lazy_loader

# The names are in __init__.pyi, and each is loaded at its first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
