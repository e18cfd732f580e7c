"""A simulated clock, which lets the demo simulate two weeks of traffic in seconds.

Only the process that runs `simulation.py` installs the clock. In any other process, `spend` has no effect.
"""

import random
import time

TICK_NS = 20_000  # each reading moves the clock by this much, so that no two events have the same time

_now_ns = 0
_jitter = random.Random(0)


def install(start_ns: int) -> None:
    """Make this process read the time from the simulated clock, which begins at `start_ns`.

    Call this before OpenTelemetry or the rest of checkrein is imported, because they keep references to the functions
    of `time`. Timeouts stay real, because `time.monotonic` is not replaced.
    """
    wait_until(start_ns)
    time.time_ns = _read
    time.time = time.perf_counter = lambda: _read() / 1e9


def wait_until(time_ns: int) -> None:
    """Move the clock forward to `time_ns`, unless it is already later."""
    global _now_ns
    _now_ns = max(_now_ns, time_ns)


def spend(seconds: float, spread: float = 0.25) -> None:
    """Move the clock forward by a random duration of about `seconds`.

    The duration is log-normal, and `spread` is the standard deviation of its logarithm. A `spread` of 0 gives exactly
    `seconds`.
    """
    wait_until(_now_ns + int(seconds * _jitter.lognormvariate(0, spread) * 1e9))


def _read() -> int:
    global _now_ns
    _now_ns += TICK_NS
    return _now_ns
