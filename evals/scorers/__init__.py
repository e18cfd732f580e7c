"""Scorers: functions that give a trial a score.

`base` defines `Scorer`, `registry` turns a name such as `numeric=5%` into one, and `scoring` applies scorers to a
trial. `llm_judge` has the scorer that asks a model.

To add a built-in scorer, write a function in `built_in.py` that returns a `Scorer`, and add it to `BUILT_IN` at the
end of that file. If the function has a parameter, it receives the text after `=` in `--scorer name=setting`.
"""

import lazy_loader

# The names are listed in __init__.pyi, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
