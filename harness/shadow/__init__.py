"""Running shadows. A shadow runs a candidate version on a production task's input, and its answer is discarded.

`runner.py` runs one shadow and returns a `ShadowPair` (`pairs.py`), which measures the task and its shadow. `live.py`
starts shadows inside an agent's own process, and `stored.py` starts them for traces in the store.
`checkrein.rollouts.shadow` grades and compares the pairs.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
