"""What a shadow's pairs say about its candidate."""

from ...harness.shadowing.log import ShadowLog, ShadowTotals
from ...harness.shadowing.pairs import ShadowPair, Side
from .comparison import ShadowComparison, compare_shadow

__all__ = ["ShadowComparison", "ShadowLog", "ShadowPair", "ShadowTotals", "Side", "compare_shadow"]
