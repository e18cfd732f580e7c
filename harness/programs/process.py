"""Running a command in its own process group. The whole group is killed afterwards, however the command ends."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from subprocess import DEVNULL, PIPE

from .base import MAX_OUTPUT_BYTES
from .errors import ProgramError

MAX_LOG_BYTES = 256 << 20  # on stderr, of which only the end is kept
_KEPT_LOG_BYTES = 256 << 10
_DRAIN_SECONDS = 2  # how long a process that has left the group may keep the pipes open


class CommandProcess(asyncio.SubprocessProtocol):
    """One run of a command. Create it on the event loop that runs it."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._ended, self._drained = asyncio.Event(), asyncio.Event()
        self._failure: BaseException | None = None
        self._output, self._log, self._log_bytes = bytearray(), bytearray(), 0

    async def run(self, arguments: Sequence[str], folder: Path, environment: Mapping[str, str], stdin: bytes) -> bytes:
        """Run the command with no shell, and return its stdout.

        Raises:
            OSError: If the process cannot start.
            ProgramError: If it exits with an error, or writes too much.
        """
        transport, _ = await self._loop.subprocess_exec(
            lambda: self, *arguments, cwd=folder, env=environment, start_new_session=True
        )
        try:
            with _killed_afterwards(transport.get_pid()):
                pipe = transport.get_pipe_transport(0)
                assert isinstance(pipe, asyncio.WriteTransport)
                pipe.write(stdin)
                pipe.close()
                await self._ended.wait()
        finally:
            try:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._drained.wait(), _DRAIN_SECONDS)
            finally:
                transport.close()
        if self._failure:
            raise self._failure
        if status := transport.get_returncode():
            how = f"exited with the status {status}" if status > 0 else f"was killed by the signal {-status}"
            whole_lines = self._log.partition(b"\n")[2] if self._log_bytes > len(self._log) else self._log
            raise ProgramError(f"The command {how}.", bytes(whole_lines or self._output))
        return bytes(self._output)

    def stop(self, error: BaseException) -> None:
        """Kill the command, and make `run` raise `error`. Any thread may call this."""
        self._failure = self._failure or error
        self._loop.call_soon_threadsafe(self._ended.set)

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        assert isinstance(data, bytes)
        if self._failure:
            return
        if fd == 1:
            self._output += data
        else:
            self._log += data
            self._log_bytes += len(data)
            del self._log[:-_KEPT_LOG_BYTES]
        if len(self._output) > MAX_OUTPUT_BYTES:
            self.stop(ProgramError(f"The command wrote more than {MAX_OUTPUT_BYTES >> 20} MiB to stdout."))
        elif self._log_bytes > MAX_LOG_BYTES:
            self.stop(ProgramError(f"The command wrote more than {MAX_LOG_BYTES >> 20} MiB to stderr."))

    def process_exited(self) -> None:
        self._ended.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._drained.set()


@contextlib.contextmanager
def _killed_afterwards(pid: int) -> Iterator[None]:
    """Kill the process group `pid` after the block, or when this process is killed during the block.

    Signals to this process do not reach that group. So a small shell is started as a watchdog. Its stdin closes when
    this process dies, and it then kills the group.
    """
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            with contextlib.suppress(FileNotFoundError):  # a container may have no shell
                watcher = ["/bin/sh", "-c", 'read _; kill -s KILL -- "-$0"', str(pid)]
                waiting = subprocess.Popen(watcher, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True)
                stack.callback(stack.enter_context(waiting).kill)
        try:
            yield
        finally:
            _kill_group(pid)


def _kill_group(pid: int) -> None:
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True)
    else:
        with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS raises the second for a zombie
            os.killpg(pid, signal.SIGKILL)
