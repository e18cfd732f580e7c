"""Comparing two runs case by case, and gating a release on the result.

Start at `comparison.compare`. It checks that the runs are comparable (`fairness`), matches their cases (`pairing`),
tests each metric (`verdicts`), and breaks the primary score down by case and by slice (`breakdowns`). `results` has the
records that it returns, `report` puts them into words, and `gates` and `junit` serve CI.

`stopping` is the rule of `--until-decided`. `trends` compares two periods of production traffic instead of two runs.
"""

import lazy_loader

# The names are listed in __init__.pyi, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
