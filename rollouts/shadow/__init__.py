"""What a shadow's pairs say about its candidate."""

from ...harness.shadowing.log import ShadowLog, ShadowTotals
from ...harness.shadowing.pairs import PairSide, ShadowPair
from .comparison import ShadowComparison, compare_shadow

__all__ = ["PairSide", "ShadowComparison", "ShadowLog", "ShadowPair", "ShadowTotals", "compare_shadow"]
