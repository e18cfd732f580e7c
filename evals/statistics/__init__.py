"""Statistical methods, as functions of plain numbers. Nothing here knows about runs or traces.

- `estimates`: Student's t interval, paired ratios, the Holm correction, and the rule that gives a verdict.
- `pass_fail`: the Clopper-Pearson interval, McNemar's exact test, pass@k and pass^k.
- `power`: power analysis, which gives the number of cases that a comparison needs.
- `agreement`: Cohen's kappa, tests for a judge's position and length bias, and prediction-powered inference.
- `sequential` and `two_arms`: e-processes and confidence sequences, which stay valid under continuous monitoring.
- `non_inferiority`: the e-process that shows a canary to be within a margin of its control.
- `early_stopping`: estimates for an evaluation whose results may stop it.

Every module except `sequential` imports NumPy or SciPy, so names are loaded on first use.
"""

import lazy_loader

# The names are listed in __init__.pyi, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
