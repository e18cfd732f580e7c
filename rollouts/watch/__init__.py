"""Watches: sequential tests of two releases whose traffic something else splits, such as Kubernetes or a feature flag.

A watch moves no traffic, and knows only the traces that arrive. `start` begins one. Then read `control.step`. It reads
the new tasks (`ledger`), groups them into short blocks of time (`blocks`), tests them with the canary's guards and for
missing traffic (`evidence`, `missing`), and decides (`control.WatchRules`).
"""

from .control import WatchRules, step
from .ledger import WatchLedger
from .start import start_watch

__all__ = ["WatchLedger", "WatchRules", "start_watch", "step"]
