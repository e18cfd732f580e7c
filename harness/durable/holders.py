"""Which process holds a task, and whether that process still lives."""

import dataclasses
import functools
import os
import socket
import uuid
from pathlib import Path

from .records import LeaseHolder, Process, TaskRecord


def new_holder() -> LeaseHolder:
    return LeaseHolder(_host(), os.getpid(), _born(os.getpid()), uuid.uuid4().hex)


def is_dead(holder: Process) -> bool:
    """Known only for a process on this host. Any other must wait out its lease."""
    import psutil

    if holder.host != _host():
        return False
    try:
        process = psutil.Process(holder.pid)
        return process.status() == psutil.STATUS_ZOMBIE or abs(process.create_time() - holder.born) > 2
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


def mark_if_interrupted(record: TaskRecord) -> TaskRecord:
    """Return the task as interrupted if this host can see that its holder has died."""
    has_died = record.status == "running" and record.holder and is_dead(record.holder)
    return dataclasses.replace(record, status="interrupted") if has_died else record


@functools.cache
def _host() -> str:
    """Containers may share a name and still not see each other's processes."""
    namespace = Path("/proc/self/ns/pid")
    return socket.gethostname() + (f" ({namespace.readlink()})" if namespace.exists() else "")


@functools.cache
def _born(pid: int) -> float:
    import psutil

    return psutil.Process(pid).create_time()
