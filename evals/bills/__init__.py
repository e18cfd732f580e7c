"""Comparing traced costs with a provider's bill, for `checkrein cost --against`.

`bill_table` reads the provider's export, and `gaps` splits the difference by cause.
"""

from .gaps import BillComparison, BillGap, compare_with_bill

__all__ = ["BillComparison", "BillGap", "compare_with_bill"]
