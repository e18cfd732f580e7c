"""Finding what goes wrong in many tasks.

Start with `service.Problems`. Its `find` runs these steps:

- `scan.py` reads the tasks, and lists the tasks that have each feature.
- `rules.py` has the features that are faults in themselves, such as an error or a loop. To add one, start there.
- `patterns.py` has the other features, and tests which of them go with a bad score.
- `grouping.py` joins the findings that overlap into problems, and `summary.py` adds each problem's figures.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
