"""The arguments that every MCP tool takes: which page of the results to return, and a time zone."""

from collections.abc import Sequence
from typing import TypeVar

from pydantic import Field

from ..selection import ZoneArguments

T = TypeVar("T")

MAX_PAGE_ITEMS = 200


class PageArguments(ZoneArguments):
    limit: int = Field(20, ge=1, le=MAX_PAGE_ITEMS, description="The most items to return. Fewer may fit.")
    offset: int = Field(0, ge=0, le=10**9, description="How many items to skip: the last answer's next_offset.")

    def page(self, items: Sequence[T]) -> list[T]:
        return list(items[self.offset : self.offset + self.limit])
