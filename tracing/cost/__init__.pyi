from .list_prices import find_listed_model, listed_window
from .prices import PriceList, format_cost, price_lines
from .rates import INEXACT, SIMULATED, PriceKey, Rate, lacks_rate, price_key
from .savings import ACCEPTED, SavingMethod, encode_saving

__all__ = [
    "ACCEPTED",
    "INEXACT",
    "SIMULATED",
    "PriceKey",
    "PriceList",
    "Rate",
    "SavingMethod",
    "encode_saving",
    "find_listed_model",
    "format_cost",
    "lacks_rate",
    "listed_window",
    "price_key",
    "price_lines",
]
