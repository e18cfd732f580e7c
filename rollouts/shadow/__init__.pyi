from .comparison import WHY_LEFT_OUT, ShadowComparison, compare_shadow
from .worker import PairGrader, ShadowWorker

__all__ = ["WHY_LEFT_OUT", "PairGrader", "ShadowComparison", "ShadowWorker", "compare_shadow"]
