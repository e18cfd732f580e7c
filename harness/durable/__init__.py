"""Durable tasks: tasks that can be suspended, survive their process, and be resumed.

Each step is written to a journal in the catalog. A resume runs the task again, and takes finished steps from there.

- `run.py` is the running task's side, and the place to start.
- `journal.py` is the service that stores steps and leases.
- `control.py` and `admin.py` let people list, approve, pause and stop tasks.
"""

import lazy_loader

# The names are listed in __init__.pyi, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
