"""Splitting the read API's lists into pages. A cursor is the opaque text with which a client asks for the next page.

A cursor holds the sort key of the last item that was returned, and not a count of the items to skip. So an item that is
added between two requests cannot make the client miss another item, or get one twice. The server keeps no state between
two pages.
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
    """Reads the cursor that one request sent, and makes the cursor for the next page.

    Attributes:
        position: Where the previous page ended, or None on the first page. This is the value that was passed to
            `cursor_at` for that page, after a round trip through JSON.
    """

    def __init__(self, path: str, query: PageQuery) -> None:
        """Read the cursor in `query`, if there is one. `path` is the path of the request's URL.

        Raise CheckreinError if the cursor is damaged, or was made for a request with another path or other parameters.
        Only `limit` may differ between the two requests.
        """
        chosen = query.model_dump(exclude={"limit", "cursor"}, exclude_defaults=True)
        self._request, self._limit = to_stable_json([path, chosen], sort_keys=True).encode(), query.limit
        self.position: Any = None
        self._period: list[str | None] | None = None
        if query.cursor:
            self.position, self._period = self._read(query.cursor)

    def with_fixed_period(self, query: P) -> P:
        """Return a copy of `query` whose `since` and `until` are the absolute times that the first page used.

        Otherwise a relative time, such as `24h`, would mean a later moment for each page.
        """
        if self._period is None:
            self._period = [None if end is None else utc_time(end) for end in query.period()]
        return query.model_copy(update=dict(zip(("since", "until"), self._period, strict=True)))

    def cursor_at(self, position: object) -> str:
        content = to_stable_json([position, self._period]).encode()
        return base64.urlsafe_b64encode(self._checksum(content) + content).decode().rstrip("=")

    def page(self, items: Iterable[T], key: Callable[[T], list[Any]]) -> tuple[list[T], str | None]:
        """Sort `items` by `key`, and return `(the requested page, the next page's cursor)`.

        The cursor is None on the last page. `key` must return a list of numbers and strings, and no two items may have
        the same list.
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
