"""Watches: sequential tests of two releases whose traffic is split outside checkrein, for example by Kubernetes.

A watch moves no traffic, and knows only the traces that arrive. `start_watch` begins one. To follow the code, begin at
`control.step`. That function reads the new tasks (`ledger`), groups them into short blocks of time (`blocks`), tests
them with the canary's guards and for missing traffic (`evidence`, `missing`), and decides (`control.WatchRules`).
"""

from .control import WatchRules, step
from .ledger import WatchLedger
from .missing import completion_evidence
from .start import start_watch

__all__ = ["WatchLedger", "WatchRules", "completion_evidence", "start_watch", "step"]
