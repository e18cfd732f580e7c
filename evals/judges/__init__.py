"""Using an LLM judge on whole runs and on production traffic, and checking it against human labels.

The judge itself, which grades one answer or compares two, is in `evals.scorers.llm_judge`.

- `pairwise` compares two runs case by case, and `live` grades a sample of production tasks. `JudgeLog` stores the
  results of both.
- To calibrate a judge, `samples` draws a random sample of its verdicts, `labels` collects people's labels for them in
  `SampleLog`, `ratings` joins the labels to the verdicts, and `calibration` measures agreement and bias.
"""

import lazy_loader

# The names are listed in __init__.pyi, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
