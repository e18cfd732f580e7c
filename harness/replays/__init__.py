"""Replay, fork and diff: running the current code against a recorded trace, and comparing two traces.

To follow a replay, start at `runner.replay`. It reads the trace as a `Recording` (`recording.py`), sets the run mode,
and runs the target behind a firewall (`firewall.py`). `Playback` (`playback.py`) is the middleware that answers each
step, after comparing its request with the recorded one (`differences.py`). The model calls of an agent on another
framework reach the playback through a handler on the HTTP hooks (`external_agents.py`), which answers in their own
protocol (`recorded_replies.py`).
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
