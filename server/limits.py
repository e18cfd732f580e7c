"""The limits on requests: the memory that their bodies take, the threads that serve them, and the objects in a body."""

import asyncio
import contextvars
import gzip
import io
import re
import zlib
from collections.abc import AsyncIterable, AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Literal, TypeVar

from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError

from ..core.errors import CheckreinError, TooLargeError, UnavailableError
from .errors import UnsupportedError
from .server_metrics import WAITING_BYTES

T = TypeVar("T")
PoolName = Literal["batches", "agents", "reports"]

SMALL_BYTES = 64 << 10  # a body up to this size, such as a request for a prompt, is taken even if memory is short
MAX_WAITING_REQUESTS = 512
UPLOAD_SECONDS = 120
MAX_PARTS = 4_000_000  # protobuf messages, or JSON objects and lists, in one body. An attribute takes two.

# The pools are separate, so that neither a flood of spans nor a long report delays an agent's calls.
_THREADS: dict[PoolName, int] = {"batches": 2, "agents": 8, "reports": 4}
_THROUGH_NEXT_JSON_BRACKET = rb'(?:[^"{\[]++|"(?:[^"\\]++|\\.)*+")*+[{\[]'  # skips brackets in strings
_VARINT, _LENGTH_DELIMITED = 0, 2  # protobuf's wire types
_FIXED_BYTES = {1: 8, 5: 4}  # the size of a value of each other wire type


class RequestExecutor:
    """Reads request bodies within a memory limit, and runs the requests' work on thread pools.

    Only the event loop changes the counters, so they need no lock.
    """

    def __init__(self, max_body_bytes: int) -> None:
        self.max_body_bytes = max_body_bytes
        self._requests = self._bytes = 0
        self._pools = {name: ThreadPoolExecutor(threads, f"checkrein-{name}") for name, threads in _THREADS.items()}
        WAITING_BYTES.set_function(lambda: self._bytes)

    @asynccontextmanager
    async def read_body(self, chunks: AsyncIterable[bytes], declared_bytes: int = 0) -> AsyncIterator[bytes]:
        """Read and yield a request's body. The request counts toward the limits until the block ends.

        Raises:
            TooLargeError: If the body is larger than `max_body_bytes`.
            UnavailableError: If too many requests or bytes are waiting, or the upload times out.
        """
        self._check_size(declared_bytes)
        parts, size = [], 0
        self._requests += 1
        try:
            self._check_capacity(declared_bytes, unread_bytes=declared_bytes)
            try:
                async with asyncio.timeout(UPLOAD_SECONDS):
                    async for chunk in chunks:
                        parts.append(chunk)
                        size += len(chunk)
                        self._bytes += len(chunk)
                        self._check_size(size)
                        self._check_capacity(size)
            except TimeoutError as error:
                raise UnavailableError(f"The body did not arrive within {UPLOAD_SECONDS} seconds.") from error
            body = b"".join(parts)
            parts.clear()
            yield body
        finally:
            self._requests -= 1
            self._bytes -= size

    async def run(self, pool: PoolName, work: Callable[[], T]) -> T:
        """Call `work` on a thread of the named pool, as the request's caller and in the request's project."""
        return await asyncio.get_running_loop().run_in_executor(self._pools[pool], contextvars.copy_context().run, work)

    def decompress(self, body: bytes, compression: str) -> bytes:
        """Decompress a request's body. `compression` is the value of its Content-Encoding header.

        Raise TooLargeError as soon as the result exceeds `max_body_bytes`.
        """
        try:
            if compression in ("", "identity"):
                return body
            if compression == "gzip":
                body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(self.max_body_bytes + 1)
            elif compression == "deflate":
                stream = zlib.decompressobj()
                body = stream.decompress(body, self.max_body_bytes + 1)
                if not stream.eof and len(body) <= self.max_body_bytes:
                    raise EOFError("it is cut short")
            else:
                raise UnsupportedError(f"The Content-Encoding {compression!r} is not read. Use gzip, or none.")
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise CheckreinError(f"The body is not whole {compression} data: {error}.") from error
        self._check_size(len(body))
        return body

    def _check_size(self, size: int) -> None:
        if size > self.max_body_bytes:
            raise TooLargeError(
                f"The body is past the limit of {self.max_body_bytes >> 20} MiB, counted after decompression. "
                "Send smaller batches, or start the server with a larger --max-body-mib."
            )

    def _check_capacity(self, size: int, unread_bytes: int = 0) -> None:
        is_full = size > SMALL_BYTES and self._bytes + unread_bytes > 2 * self.max_body_bytes
        if is_full or self._requests > MAX_WAITING_REQUESTS:
            raise UnavailableError("The server is behind, and kept nothing of this request. Send it again shortly.")


def check_json(body: bytes) -> None:
    """Raise TooLargeError if a JSON body has too many objects and lists.

    Call this before parsing the body. Once parsed, many tiny objects take far more memory than their text does.
    """
    brackets = body.count(b"{") + body.count(b"[")  # a quick upper bound: it includes the brackets in strings
    if brackets > MAX_PARTS and re.match(rb"(?:%b){%d}+" % (_THROUGH_NEXT_JSON_BRACKET, MAX_PARTS + 1), body):
        raise _too_many_parts()


def check_protobuf(body: bytes, message: Descriptor) -> None:
    """Raise TooLargeError if a protobuf body has too many nested messages. Call this before parsing."""
    if len(body) > 2 * MAX_PARTS:  # a message takes at least two bytes
        try:
            _count_messages(body, 0, len(body), message, 0)
        except (IndexError, KeyError, RecursionError, DecodeError) as error:
            raise CheckreinError(
                "The body is not an OTLP protobuf request, or nests too deeply. "
                "Check the content type and the compression."
            ) from error


def _count_messages(body: bytes, at: int, end: int, message: Descriptor, count: int) -> int:
    """Return `count` plus the number of protobuf messages that are nested in `body[at:end]`.

    Raise TooLargeError as soon as that total exceeds `MAX_PARTS`.
    """
    fields = message.fields_by_number
    while at < end:
        tag, at = _read_varint(body, at)
        if tag & 7 == _LENGTH_DELIMITED:
            size, at = _read_varint(body, at)
            if (field := fields.get(tag >> 3)) and (inner := field.message_type):
                if count == MAX_PARTS:
                    raise _too_many_parts()
                count = _count_messages(body, at, min(at + size, end), inner, count + 1)
            at += size
        elif tag & 7 == _VARINT:
            _, at = _read_varint(body, at)
        else:
            at += _FIXED_BYTES[tag & 7]
    return count


def _read_varint(body: bytes, at: int) -> tuple[int, int]:
    """Decode the protobuf varint that starts at `body[at]`. Return `(value, offset of the next byte)`."""
    if (number := body[at]) < 0x80:
        return number, at + 1
    number = 0
    for index, byte in enumerate(body[at : at + 10]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, at + index + 1
    raise DecodeError


def _too_many_parts() -> TooLargeError:
    return TooLargeError(f"The body is past the limit of {MAX_PARTS:,} objects and lists. Send smaller batches.")
