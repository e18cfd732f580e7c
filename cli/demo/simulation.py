"""The process that simulates the demo's two weeks and prints the results. `checkrein demo` starts it with `python -m`.

The simulation needs a separate process, because it replaces the clock and the source of random ids. The rest of
checkrein runs unchanged: the harness runs the tasks, the store keeps their spans, and the rollout controller makes the
decisions.
"""

import gc
import random
import secrets
import sys
import time

from . import clock

DAYS = 14


def main(as_json: bool) -> int:
    """Simulate the history up to the present time, print the results, and return the exit status."""
    end_ns = time.time_ns()
    start_ns = end_ns - DAYS * 86_400 * 10**9
    clock.install(start_ns)
    random.seed(0)  # OpenTelemetry draws its ids here
    # A rollout's id decides which users get the candidate.
    secrets.token_hex = lambda nbytes=None: random.randbytes(nbytes or 32).hex()

    from ...core.errors import CheckreinError
    from .history import ShopHistory
    from .results import print_results

    try:
        history = ShopHistory(start_ns, end_ns)
        print_results(*history.simulate(), as_json=as_json)
    except CheckreinError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    gc.set_threshold(100_000)  # spans are many, and full collections are slow
    sys.exit(main("--json" in sys.argv))
