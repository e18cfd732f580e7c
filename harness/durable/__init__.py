"""Tasks that outlive their process: the journal, leases, and what people decide."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["control"])
