"""Running shadows: a candidate version gets a production task's input, answers nobody, and changes nothing.

`runner.py` runs one shadow and returns its `ShadowPair` (`pairs.py`). `live.py` does that in an agent's own process,
and `stored.py` for traces in the store. `checkrein.rollouts.shadow` grades and compares the pairs.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
