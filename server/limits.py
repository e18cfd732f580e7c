"""Taking in requests in bounded memory, and the threads that work on them."""

import asyncio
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
Lane = Literal["batches", "agents", "reports"]

SMALL_BYTES = 64 << 10  # an agent's question, such as for a prompt
MAX_WAITING_REQUESTS = 512
UPLOAD_SECONDS = 120
# Apart, so that neither a flood of spans nor a long report keeps an agent from its prompt.
_THREADS: dict[Lane, int] = {"batches": 2, "agents": 8, "reports": 4}


class RequestExecutor:
    """Used from the event loop alone, so its counts need no lock."""

    def __init__(self, max_body_bytes: int) -> None:
        self.max_body_bytes = max_body_bytes
        self._requests = self._bytes = 0
        self._lanes = {lane: ThreadPoolExecutor(threads, f"checkrein-{lane}") for lane, threads in _THREADS.items()}
        WAITING_BYTES.set_function(lambda: self._bytes)

    @asynccontextmanager
    async def holding(self, chunks: AsyncIterable[bytes], declared_bytes: int = 0) -> AsyncIterator[bytes]:
        """A request's body, which counts as waiting until the block ends."""
        self._check_size(declared_bytes)
        parts, size = [], 0
        self._requests += 1
        try:
            self._check_room(declared_bytes, to_come=declared_bytes)
            try:
                async with asyncio.timeout(UPLOAD_SECONDS):
                    async for chunk in chunks:
                        parts.append(chunk)
                        size += len(chunk)
                        self._bytes += len(chunk)
                        self._check_size(size)
                        self._check_room(size)
            except TimeoutError as error:
                raise UnavailableError(f"The body did not arrive within {UPLOAD_SECONDS} seconds.") from error
            body = b"".join(parts)
            parts.clear()
            yield body
        finally:
            self._requests -= 1
            self._bytes -= size

    async def run(self, lane: Lane, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._lanes[lane], work)

    def unpack(self, body: bytes, compression: str) -> bytes:
        """No more than the limit is ever unpacked."""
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

    def _check_room(self, size: int, to_come: int = 0) -> None:
        is_full = size > SMALL_BYTES and self._bytes + to_come > 2 * self.max_body_bytes
        if is_full or self._requests > MAX_WAITING_REQUESTS:
            raise UnavailableError("The server is behind, and kept nothing of this request. Send it again shortly.")


# JOINED: Refusing a body of very many tiny parts, before a parser makes an object of each.


MAX_PARTS = 4_000_000  # protobuf messages, or JSON objects and lists; an attribute is two

_UP_TO_A_JSON_PART = rb'(?:[^"{\[]++|"(?:[^"\\]++|\\.)*+")*+[{\[]'
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}  # by wire type


def check_json(body: bytes) -> None:
    brackets = body.count(b"{") + body.count(b"[")  # with those in text, which are no parts
    if brackets > MAX_PARTS and re.match(rb"(?:%b){%d}+" % (_UP_TO_A_JSON_PART, MAX_PARTS + 1), body):
        raise _crowded()


def check_protobuf(body: bytes, message: Descriptor) -> None:
    if len(body) > 2 * MAX_PARTS:  # a part takes at least two bytes
        try:
            _count(body, 0, len(body), message, 0)
        except (IndexError, KeyError, RecursionError, DecodeError) as error:
            raise CheckreinError(
                "The body is not an OTLP protobuf request, or nests too deeply. "
                "Check the content type and the compression."
            ) from error


def _count(body: bytes, at: int, end: int, message: Descriptor, parts: int) -> int:
    fields = message.fields_by_number
    while at < end:
        tag, at = _varint(body, at)
        if tag & 7 == _DELIMITED:
            size, at = _varint(body, at)
            if (field := fields.get(tag >> 3)) and (inner := field.message_type):
                if parts == MAX_PARTS:
                    raise _crowded()
                parts = _count(body, at, min(at + size, end), inner, parts + 1)
            at += size
        elif tag & 7 == _VARINT:
            _, at = _varint(body, at)
        else:
            at += _FIXED_BYTES[tag & 7]
    return parts


def _varint(body: bytes, at: int) -> tuple[int, int]:
    if (number := body[at]) < 0x80:
        return number, at + 1
    number = 0
    for place, byte in enumerate(body[at : at + 10]):
        number |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return number, at + place + 1
    raise DecodeError


def _crowded() -> TooLargeError:
    return TooLargeError(f"The body is past the limit of {MAX_PARTS:,} objects and lists. Send smaller batches.")
