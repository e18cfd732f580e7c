"""The `sandbox` tools, which run model-written code inside bubblewrap.

The kernel enforces isolation and per-process limits. A monitor enforces the limits on time, output, and the total CPU
and memory of all the processes.
"""

import contextlib
import functools
import math
import os
import selectors
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import psutil

from ..core.concurrency import call_nonblocking
from ..core.errors import CheckreinError
from .tool_decorator import tool
from .tools.base import Context

WORK = "/work"
NOBODY = 65534
MAX_OPEN_FILES = 256

_SYSTEM_PATHS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc/alternatives", "/etc/ld.so.cache")
_ISOLATION_FLAGS = (
    "--unshare-all --unshare-user --disable-userns --cap-drop ALL --die-with-parent --new-session --clearenv"
)


@dataclass(frozen=True)
class SandboxLimits:
    """The resource limits of one call of a sandbox tool."""

    seconds: float
    cpu_seconds: float
    memory_mb: int
    processes: int
    file_mb: int
    output_bytes: int

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, int | float) or not 0 < value < math.inf:
                raise CheckreinError(f"The sandbox's `{name}` is {value!r}. Give a number above 0.")


def sandbox_command(
    program: Sequence[str], folder: Path | None, readable: Sequence[Path], limits: SandboxLimits
) -> list[str]:
    """Return the command line that runs `program` in the sandbox.

    With no `folder`, the only writable directory is in memory, and disappears when the program exits.
    """
    bwrap, file_bytes = _find_program("bwrap", "bubblewrap"), int(limits.file_mb * 2**20)
    sources = {path: str(path) for path in (*readable, *filter(None, [folder]))}
    command = []
    if os.getuid() == 0:
        sources = {path: f"/tmp/{number}" for number, path in enumerate(sources)}
        command = _drop_root_command(bwrap, sources, _user_for(folder))
    command += [
        bwrap,
        *_ISOLATION_FLAGS.split(),
        "--as-pid-1",
        "--hostname",
        "sandbox",
        "--proc",
        "/proc",
        "--dev",
        "/dev",
    ]
    for place in _SYSTEM_PATHS:
        command += ["--ro-bind-try", place, place]
    command += ["--bind", sources[folder], WORK] if folder else ["--size", str(file_bytes), "--tmpfs", WORK]
    for path in readable:
        command += ["--ro-bind", sources[path], str(path)]
    command += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", WORK]
    search = ":".join([*(f"{path}/bin" for path in readable), "/usr/local/bin:/usr/bin:/bin"])
    # Limit numeric libraries' threads and malloc's arenas, since each reserves a lot of address space.
    variables = {"PATH": search, "HOME": WORK, "TMPDIR": WORK, "LANG": "C.UTF-8", "PYTHONUNBUFFERED": "1"}
    for name, value in (variables | {"OMP_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"}).items():
        command += ["--setenv", name, value]
    # Set inside the user namespace, so that the process count covers only this sandbox.
    rlimits = {
        "as": int(limits.memory_mb * 2**20),
        "cpu": math.ceil(limits.cpu_seconds) + 1,  # just above the monitor's limit, so that it can report the cause
        "nproc": int(limits.processes) + 1,  # plus the shell that is PID 1
        "fsize": file_bytes,
        "nofile": MAX_OPEN_FILES,
        "core": 0,
    }
    prlimit = _find_program("prlimit", "util-linux")
    command += [prlimit, *(f"--{name}={value}" for name, value in rlimits.items())]
    # Use a shell as PID 1 to reap orphans. The code could take over bubblewrap's own PID 1, which has no limits.
    return [*command, "--", "sh", "-c", '"$@"; exit', "sh", *program]


def _drop_root_command(bwrap: str, sources: dict[Path, str], user: tuple[int, int]) -> list[str]:
    """Return a command prefix that switches from root to `user`, a `(uid, gid)` pair.

    It first mounts each folder in `sources` at a path that `user` can reach. Sandboxed code never runs as root, because
    the kernel's limit on the number of processes does not apply to root.
    """
    command = [bwrap, "--die-with-parent", "--dev-bind", "/", "/", "--tmpfs", "/tmp", "--chdir", "/"]
    for path, mount_point in sources.items():
        command += ["--bind", str(path), mount_point]
    # When the agent dies, only a parent that is still root can pass the signal on to another user's process.
    command += [_find_program("unshare", "util-linux"), "--fork"]
    return [
        *command,
        _find_program("setpriv", "util-linux"),
        f"--reuid={user[0]}",
        f"--regid={user[1]}",
        "--clear-groups",
    ]


def _user_for(folder: Path | None) -> tuple[int, int]:
    """Return the `(uid, gid)` to run the code as: the owner of `folder`, or the user `nobody` if there is no folder.

    If root owns the folder and it is empty, its owner is changed to `nobody`. If root owns it and it has files, raise
    `CheckreinError`.
    """
    if folder and (status := folder.stat()).st_uid:
        return status.st_uid, status.st_gid or NOBODY
    if folder:
        if any(folder.iterdir()):
            raise CheckreinError(
                f"The sandbox's folder {folder} belongs to root, and code never runs as root. "
                f"Give it to another user (`chown -R {NOBODY} {folder}`), or name a new folder."
            )
        os.chown(folder, NOBODY, NOBODY)
    return NOBODY, NOBODY


def _find_program(name: str, package: str) -> str:
    if found := shutil.which(name):
        return found
    raise CheckreinError(
        f"The sandbox needs `{name}`, which is not on PATH, so the code did not run. "
        f"It works on Linux only: install the package {package}."
    )


POLL_SECONDS = 0.02


def _run_monitored(command: list[str], limits: SandboxLimits, cancelled: threading.Event) -> dict[str, Any]:
    """Run a command, and kill it if it exceeds a limit.

    Return a dict with `stdout`, `stderr`, and either `exit_code` or `stopped_by`, which describes the limit. This
    blocks until the command ends, because bubblewrap is killed when the thread that started it exits.
    """
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, env={}, start_new_session=True
    ) as process:
        output = {"stdout": bytearray(), "stderr": bytearray()}
        try:
            exceeded = _monitor(process, output, limits, cancelled)
        finally:
            if process.poll() is None:
                _kill_tree(process.pid)
    texts = {name: written.decode(errors="replace") for name, written in output.items()}
    return ({"stopped_by": exceeded} if exceeded else {"exit_code": process.returncode}) | texts


def _kill_tree(top: int) -> None:
    """Kill a process and its descendants.

    Code can opt out of dying with its parent, but killing the sandbox's PID 1 kills every process in it.
    """
    for process in psutil.Process(top).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    os.killpg(top, signal.SIGKILL)


def _monitor(
    process: subprocess.Popen[bytes], output: dict[str, bytearray], limits: SandboxLimits, cancelled: threading.Event
) -> str | None:
    """Collect output until the program exits or exceeds a limit. Return a description of that limit, or None."""
    top, bytes_left, began = psutil.Process(process.pid), int(limits.output_bytes), time.monotonic()
    next_poll = began + POLL_SECONDS
    with selectors.DefaultSelector() as pipes:
        for name, written in output.items():
            pipes.register(getattr(process, name), selectors.EVENT_READ, written)
        while pipes.get_map() or process.poll() is None:
            for key, _ in pipes.select(POLL_SECONDS if pipes.get_map() else 0.001):
                if not (chunk := os.read(key.fd, 1 << 16)):
                    pipes.unregister(key.fileobj)
                key.data.extend(chunk[:bytes_left])
                if (bytes_left := bytes_left - len(chunk)) < 0:
                    return f"the limit of {limits.output_bytes} bytes of output"
            if cancelled.is_set() or time.monotonic() - began > limits.seconds:
                return f"the limit of {limits.seconds:g} s"
            if time.monotonic() >= next_poll:
                if exceeded := _exceeded_limit(top, limits):
                    return exceeded
                next_poll = time.monotonic() + POLL_SECONDS
    return None


def _exceeded_limit(top: psutil.Process, limits: SandboxLimits) -> str | None:
    """Describe the CPU or memory limit that the descendants of `top` together exceed, or return None.

    When a child exits, its CPU time is added to its parent's. Parents are measured before their children, so a child
    that exits during the measurement is never counted twice.
    """
    cpu_seconds, resident = 0.0, {}
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in top.children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                cpu_seconds += sum(process.cpu_times()[:4])
                resident[process] = process.memory_info().rss
    if cpu_seconds > limits.cpu_seconds:
        return f"the limit of {limits.cpu_seconds:g} s of CPU"
    max_bytes = limits.memory_mb * 2**20
    if sum(resident.values()) > max_bytes and sum(_proportional_memory(*each) for each in resident.items()) > max_bytes:
        return f"the limit of {limits.memory_mb:g} MB of memory"
    return None


def _proportional_memory(process: psutil.Process, resident: int) -> int:
    """Return the bytes of memory that a process uses, with each shared page divided among the processes that share it.

    This figure (PSS) is slow to read. If access to it is denied, return `resident`.
    """
    try:
        return int(process.memory_full_info().pss)
    except psutil.AccessDenied:
        return resident
    except psutil.NoSuchProcess:
        return 0


Folder = str | PathLike[str]

_PROBE_LIMITS = SandboxLimits(seconds=60, cpu_seconds=60, memory_mb=256, processes=64, file_mb=1, output_bytes=2000)


def sandbox(
    folder: Folder | Callable[[Context], Folder] | None = None,
    *,
    readable: Iterable[Folder] = (),
    seconds: float = 30,
    cpu_seconds: float = 20,
    memory_mb: int = 512,
    processes: int = 64,
    file_mb: int = 100,
    output_bytes: int = 100_000,
    approval: bool | Callable[..., bool] = False,
) -> list[Callable[..., Any]]:
    """Create the tools `run_python` and `run_shell`, which run a model's code in bubblewrap, with no network.

    The limits apply to each call. If the sandbox cannot be built, the call raises `CheckreinError` and the code does
    not run. This needs Linux and bubblewrap 0.8 or later.

    Args:
        folder: The only folder that the code can write to, or a function of the task's `Context` that returns it. If
            None, each call gets a new empty folder.
        readable: More paths that the code may read, such as data or a virtual environment.
        seconds: The limit on elapsed time.
        cpu_seconds: The limit on CPU time, for all processes together.
        memory_mb: The limit on memory, for all processes together.
        processes: The limit on the number of processes.
        file_mb: The limit on the size of each file. If `folder` is None, it also limits the total size of all files.
        output_bytes: The limit on stdout and stderr together.
        approval: Whether a call waits for a person's approval, or a function that decides this for each call, as in
            `@tool(approval=...)`.

    Returns:
        The two tools, for `Agent(tools=...)`.

    Raises:
        CheckreinError: If a limit is not a positive number.
    """
    limits = SandboxLimits(seconds, cpu_seconds, memory_mb, processes, file_mb, output_bytes)
    readable_paths = [
        Path(path).absolute() for path in ([readable] if isinstance(readable, str | PathLike) else readable)
    ]

    async def run(ctx: Context | None, *program: str) -> dict[str, Any]:
        chosen = folder(ctx or Context()) if callable(folder) else folder
        cancelled = threading.Event()
        try:
            return dict(await call_nonblocking(_run, program, chosen, readable_paths, limits, cancelled))
        finally:
            cancelled.set()

    async def run_python(code: str, ctx: Context | None = None) -> dict[str, Any]:
        return await run(ctx, "python3", "-c", code)

    async def run_shell(command: str, ctx: Context | None = None) -> dict[str, Any]:
        return await run(ctx, "bash", "-c", command)

    kept = "nothing is kept between calls" if folder is None else "its files are kept between calls"
    terms = f"It has no network and {seconds:g} s. It can write only in its folder {WORK}, and {kept}."
    run_python.__doc__ = f"Run a Python program, and get what it prints. {terms}"
    run_shell.__doc__ = f"Run a bash command, and get what it prints. {terms}"
    as_tool = tool(effect="read" if folder is None else "write", approval=approval, untrusted=True)
    return [as_tool(run_python), as_tool(run_shell)]


def _run(
    program: tuple[str, ...],
    given: Folder | None,
    readable: list[Path],
    limits: SandboxLimits,
    cancelled: threading.Event,
) -> dict[str, Any]:

    folder = None if given is None else Path(given).absolute()
    try:
        for path in readable:
            path.stat()
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CheckreinError(f"The sandbox cannot use {error.filename}: {error.strerror}.") from error
    _probe(tuple(sandbox_command(["true"], folder, readable, _PROBE_LIMITS)))
    return _run_monitored(sandbox_command(program, folder, readable, limits), limits, cancelled)


@functools.lru_cache(maxsize=256)
def _probe(command: tuple[str, ...]) -> None:
    """Run a trivial sandbox, and raise `CheckreinError` if it fails.

    A broken set-up is for the user to fix, and must not look like an error in the model's code.
    """

    outcome = _run_monitored(list(command), _PROBE_LIMITS, threading.Event())
    if outcome.get("exit_code") != 0:
        raise CheckreinError(
            f"The sandbox cannot be built here, so the code did not run: {outcome['stderr'].strip() or outcome}. "
            "It needs bubblewrap 0.8 or later, and a kernel or container that allows user namespaces."
        )
