from .live import shadows
from .pairs import LeftOut, PairSide, ShadowLog, ShadowPair, ShadowTotals, read_pairs, read_totals
from .runner import allow_only_reads
from .stored import ShadowRefusedError, StoredShadowRunner

__all__ = [
    "LeftOut",
    "PairSide",
    "ShadowLog",
    "ShadowPair",
    "ShadowRefusedError",
    "ShadowTotals",
    "StoredShadowRunner",
    "allow_only_reads",
    "read_pairs",
    "read_totals",
    "shadows",
]
