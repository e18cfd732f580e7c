"""Taking in requests in bounded memory, and the threads that work on them."""

import asyncio
import gzip
import io
import zlib
from collections.abc import AsyncIterable, AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Literal, TypeVar

from ..core.errors import CheckreinError, TooLargeError, UnavailableError
from .health import WAITING_BYTES
from .refusals import UnsupportedError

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
