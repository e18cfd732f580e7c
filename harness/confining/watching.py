"""Running a confined program, and ending it when its processes together pass a limit."""

import contextlib
import os
import selectors
import signal
import subprocess
import threading
import time
from typing import Any

import psutil

from .bubblewrap import SandboxLimits

LOOK_SECONDS = 0.02


def run_watched(command: list[str], limits: SandboxLimits, cancelled: threading.Event) -> dict[str, Any]:
    """bubblewrap dies with the thread that started it, so this one stays until the end."""
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, env={}, start_new_session=True
    ) as process:
        output = {"stdout": bytearray(), "stderr": bytearray()}
        try:
            passed = _watch(process, output, limits, cancelled)
        finally:
            if process.poll() is None:
                _end(process.pid)
    texts = {name: written.decode(errors="replace") for name, written in output.items()}
    return ({"stopped_by": passed} if passed else {"exit_code": process.returncode}) | texts


def _end(top: int) -> None:
    """Code can ask not to die with its parent. But the sandbox's first process takes all others with it."""
    for process in psutil.Process(top).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    os.killpg(top, signal.SIGKILL)


def _watch(
    process: subprocess.Popen[bytes], output: dict[str, bytearray], limits: SandboxLimits, cancelled: threading.Event
) -> str | None:
    """Collect the output until the program ends, or give the limit that it passed."""
    top, room, began = psutil.Process(process.pid), int(limits.output_bytes), time.monotonic()
    next_look = began + LOOK_SECONDS
    with selectors.DefaultSelector() as pipes:
        for name, written in output.items():
            pipes.register(getattr(process, name), selectors.EVENT_READ, written)
        while pipes.get_map() or process.poll() is None:
            for key, _ in pipes.select(LOOK_SECONDS if pipes.get_map() else 0.001):
                if not (chunk := os.read(key.fd, 1 << 16)):
                    pipes.unregister(key.fileobj)
                key.data.extend(chunk[:room])
                if (room := room - len(chunk)) < 0:
                    return f"the limit of {limits.output_bytes} bytes of output"
            if cancelled.is_set() or time.monotonic() - began > limits.seconds:
                return f"the limit of {limits.seconds:g} s"
            if time.monotonic() >= next_look:
                if passed := _limit_passed(top, limits):
                    return passed
                next_look = time.monotonic() + LOOK_SECONDS
    return None


def _limit_passed(top: psutil.Process, limits: SandboxLimits) -> str | None:
    """A parent is read before its children, so one that ends meanwhile never counts twice."""
    cpu_seconds, resident = 0.0, {}
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in top.children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                cpu_seconds += sum(process.cpu_times()[:4])
                resident[process] = process.memory_info().rss
    if cpu_seconds > limits.cpu_seconds:
        return f"the limit of {limits.cpu_seconds:g} s of CPU"
    most = limits.memory_mb * 2**20
    if sum(resident.values()) > most and sum(_share(*each) for each in resident.items()) > most:
        return f"the limit of {limits.memory_mb:g} MB of memory"
    return None


def _share(process: psutil.Process, resident: int) -> int:
    """Its memory with each shared page split among those that share it, which is slower to learn."""
    try:
        return int(process.memory_full_info().pss)
    except psutil.AccessDenied:
        return resident
    except psutil.NoSuchProcess:
        return 0
