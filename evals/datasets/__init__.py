"""Datasets: the cases that an agent is evaluated on.

`load_dataset` reads cases from a file, a list or a DataFrame, and `add_traces` appends stored traces to a dataset
file. A `DatasetFile` edits and removes cases. The file formats themselves are parsed in `evals.tables`. `assertions`
reads a case's own checks, `goals` the columns for a simulated user, and `promptfoo` converts that tool's tests.
"""

import lazy_loader

# The names are listed in __init__.pyi, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
