"""What a shadow's pairs say about its candidate."""

from ...harness.shadow.pairs import PairSide, ShadowLog, ShadowPair, ShadowTotals
from .comparison import ShadowComparison, compare_shadow

__all__ = ["PairSide", "ShadowComparison", "ShadowLog", "ShadowPair", "ShadowTotals", "compare_shadow"]
