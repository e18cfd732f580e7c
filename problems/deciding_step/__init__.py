"""Finding the step that decided a failure, by forking its trace.

- `records.py` has the result, and `service.py` stores it.
- `report.py` puts a result into words.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
