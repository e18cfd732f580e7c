"""Hosted agents: a queue of tasks, the workers that run them, and a watchdog.

A task is submitted through `queue.py`, assigned by `dispatch.py`, and run by `worker.py`. If its worker dies,
`watchdog.py` puts it back in the queue. The HTTP routes are in `checkrein.server.tasks_api`.
"""

import lazy_loader

# The names are listed in __init__.pyi, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
