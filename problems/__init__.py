"""Finding what goes wrong in many tasks.

A feature is something that a task has or lacks, such as a call of a certain tool. A fault is a feature that is wrong in
itself, such as an error or a loop. A pattern is any other feature that "goes with a bad score": the tasks that have it
get a bad score significantly more often than the rest.

Start with `service.Problems`. Its `find` runs these steps:

- `scan.py` reads the tasks, and lists the tasks that have each feature.
- `rules.py` detects the faults. To add a kind of fault, start there.
- `traits.py` lists a task's other features, and `patterns.py` tests which of them go with a bad score.
- `grouping.py` joins the findings that overlap into problems, and `summary.py` adds each problem's figures.

`model_reading.py` asks a model to look for further problems in a sample of the tasks. `alerting.py` decides which
problems raise an alert.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
