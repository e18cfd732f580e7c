"""Cursors.

A cursor holds the sort key of the last item that was returned, and never a count of items. Each list is sorted by a key
that does not change, so new data cannot move an item to another page. The server keeps nothing between two pages.
"""

import base64
import hashlib
import json
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from pydantic import Field

from ...core.errors import CheckreinError
from ...core.jsontext import to_stable_json
from ..selection import PeriodArguments, StrictArguments
from .fields import utc_time

T = TypeVar("T")
P = TypeVar("P", bound=PeriodArguments)

MAX_PAGE_SIZE = 1_000
_CHECKSUM_BYTES = 8


class PageQuery(StrictArguments):
    limit: int = Field(100, ge=1, le=MAX_PAGE_SIZE, description="The most items to return.")
    cursor: str | None = Field(
        None, description="The previous page's `next_cursor`. Repeat that request's parameters. Only limit may differ."
    )


class Pager:
    """Reads the cursor of one request, and writes the next.

    Attributes:
        position: What the previous page passed to `cursor_at`, as JSON's types. None on the first page.
    """

    def __init__(self, path: str, query: PageQuery) -> None:
        """Raise CheckreinError if the query's cursor is damaged, or is from another path or other parameters."""
        chosen = query.model_dump(exclude={"limit", "cursor"}, exclude_defaults=True)
        self._request, self._limit = to_stable_json([path, chosen], sort_keys=True).encode(), query.limit
        self.position: Any = None
        self._period: list[str | None] | None = None
        if query.cursor:
            self.position, self._period = self._read(query.cursor)

    def with_fixed_period(self, query: P) -> P:
        """Return `query` with the period of the first page, so that a period such as `24h` does not move on."""
        if self._period is None:
            self._period = [None if end is None else utc_time(end) for end in query.period()]
        return query.model_copy(update=dict(zip(("since", "until"), self._period, strict=True)))

    def cursor_at(self, position: object) -> str:
        content = to_stable_json([position, self._period]).encode()
        return base64.urlsafe_b64encode(self._checksum(content) + content).decode().rstrip("=")

    def page(self, items: Iterable[T], key: Callable[[T], list[Any]]) -> tuple[list[T], str | None]:
        """Sort `items` by `key`, and return the requested page of them and the next cursor.

        `key` must return a different list of numbers and strings for each item.
        """
        left = sorted((each for each in items if self.position is None or key(each) > self.position), key=key)
        page = left[: self._limit]
        return page, self.cursor_at(key(page[-1])) if len(left) > len(page) else None

    def _read(self, cursor: str) -> Any:
        try:
            data = base64.urlsafe_b64decode(cursor + "==")
        except ValueError:
            data = b""
        checksum, content = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
        if checksum != self._checksum(content):
            raise CheckreinError(
                "cursor: it is damaged, or belongs to another request. Send the previous page's next_cursor, with the "
                "same path and parameters."
            )
        return json.loads(content)

    def _checksum(self, content: bytes) -> bytes:
        return hashlib.blake2b(self._request + content, digest_size=_CHECKSUM_BYTES).digest()
