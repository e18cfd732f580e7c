"""Running versions of an agent over a dataset.

One case passes through these modules, in order:

1. `evaluation.evaluate` validates the arguments and opens one run for each version.
2. `session.EvalSession` orders the trials, and `scheduler.run_jobs` starts them within the limits.
3. `trial_runner.TrialRunner` sets a trial up, calls the target (`target.BoundTarget`) and scores the answer.
   `outages` decides whether an error was the provider's fault. `request_overrides` applies `--model` and `--param`.
4. `trial_writer.TrialWriter` stores the trial.

`until_decided` stops a run once its result is settled, and `reuse` takes a baseline's trials from earlier runs.
`isolation` runs the target in other processes, for `--rev` and `--python`.
`rescoring.score_run` scores a finished run again, without calling the target.
"""

import lazy_loader

# The names are listed in __init__.pyi, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
