"""What a model call or a tool call costs.

Start with `prices.py`. Its `PriceList` takes a call's cost from the provider's bill, the user's own prices, or the
providers' published (list) prices. `rates.py` has the arithmetic. `list_prices.py` reads the published prices from the
genai-prices package. `savings.py` describes the calls that a cache or a cheaper model made unnecessary.
"""

import lazy_loader

# The names are in __init__.pyi, and each is loaded at its first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
