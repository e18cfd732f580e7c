"""Shadow rollouts: the candidate repeats a sample of production's tasks, and no user sees its answers.

`checkrein.harness.shadow` runs each shadow and records it with its production task as a pair. This package evaluates
the pairs: `worker` scores them, `control` decides when the rollout ends, and `comparison` reports on them.
"""

from ...harness.shadow.pairs import PairSide, ShadowLog, ShadowPair, ShadowTotals
from .comparison import ShadowComparison, compare_shadow

__all__ = ["PairSide", "ShadowComparison", "ShadowLog", "ShadowPair", "ShadowTotals", "compare_shadow"]
