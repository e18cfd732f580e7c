"""What a call costs.

Start with `prices.py`, whose `PriceList` chooses a call's cost from its bill, the user's prices or the list prices.
`rates.py` has the arithmetic, `list_prices.py` reads genai-prices, and `savings.py` records the calls that were
avoided.
"""

import lazy_loader

# The names are in __init__.pyi, and each is loaded at its first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
