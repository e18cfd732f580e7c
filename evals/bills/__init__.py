"""Comparing traced costs with a provider's own table."""

from .gaps import BillComparison, BillGap, compare_with_bill

__all__ = ["BillComparison", "BillGap", "compare_with_bill"]
