"""Reading and writing users' files with helpful errors, and setting the permissions of checkrein's own folders."""

import contextlib
import gzip
import os
import stat
import sys
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from .errors import CheckreinError, ConflictError

MAX_FILE_BYTES = 1 << 30
_GZIP_START = b"\x1f\x8b"


def read_bytes(path: Path) -> bytes:
    """Return a file's content, decompressed if it is gzip."""
    try:
        with path.open("rb") as file:
            packed = file.peek(2).startswith(_GZIP_START)
            too_large = path.stat().st_size > MAX_FILE_BYTES
            content = b"" if too_large else (gzip.open(file) if packed else file).read(MAX_FILE_BYTES + 1)  # noqa: SIM115
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise CheckreinError(f"{path}: the gzip data is damaged ({error}). Copy or compress the file again.") from error
    except OSError as error:
        raise CheckreinError(f"{path}: {error.strerror}. Check the path.") from error
    if too_large or len(content) > MAX_FILE_BYTES:
        raise CheckreinError(f"{path} holds more than the limit of {MAX_FILE_BYTES >> 30} GiB. Split it.")
    return content


def is_gzip(path: Path) -> bool:
    """Return whether the file at `path` starts as gzip data does. Return False if the file cannot be read."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(2) == _GZIP_START
    return False


def is_blank(content: bytes) -> bool:
    """Return whether a file's content is empty, apart from white space and a byte order mark."""
    return not content.removeprefix(b"\xef\xbb\xbf").strip()


def decode_text(content: bytes, path: Path) -> str:
    """Decode a file's content as UTF-8. `path` is used in error messages."""
    if content.startswith(b"{\\rtf"):
        raise CheckreinError(f"{path} is rich text (RTF). Save it as plain text; in TextEdit, choose Make Plain Text.")
    if (nul := content.find(b"\0")) >= 0:
        line = content.count(b"\n", 0, nul) + 1
        raise CheckreinError(
            f"{path}, line {line}: this is not UTF-8 text, as it has a NUL byte. Is it UTF-16? Save the file as UTF-8."
        )
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise CheckreinError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from error


def read_text(path: Path) -> str:
    return decode_text(read_bytes(path), path)


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 file, and create its folder if necessary."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", errors="replace")
    except OSError as error:
        raise CheckreinError(f"{path} cannot be written: {error.strerror}. Choose another path.") from error


def replace_content(path: Path, before: bytes, after: bytes) -> None:
    """Replace the content of the file `path` with `after`, atomically. The file keeps its permissions.

    The file always holds either the whole old content or the whole new content, even after a crash. `before` is the
    content that the caller read earlier. If the file no longer holds `before`, raise `ConflictError` and change
    nothing.
    """
    target = path.resolve()
    try:
        with (
            folder_lock(target.parent),
            tempfile.TemporaryDirectory(prefix=".checkrein-edit-", dir=target.parent) as folder,
        ):
            draft, status = Path(folder, "draft"), target.stat()
            with draft.open("wb") as file:
                file.write(after)
                file.flush()
                os.fsync(file.fileno())
            if sys.platform != "win32":
                for owner in ((-1, status.st_gid), (status.st_uid, -1)):
                    with contextlib.suppress(PermissionError):
                        os.chown(draft, *owner)
            set_mode(draft, stat.S_IMODE(status.st_mode))
            with target.open("r+b") as file:  # the mode fails for a read-only file, which a rename would not respect
                if file.read() != before:
                    raise ConflictError(f"{path.name} has changed since it was read, so nothing was saved.")
            draft.replace(target)
    except OSError as error:
        raise CheckreinError(f"{path} cannot be written: {error.strerror}. Nothing was saved.") from error


@contextlib.contextmanager
def folder_lock(folder: Path) -> Iterator[None]:
    """Hold an exclusive lock on `folder` during the block. Other threads and processes that want the lock wait.

    The folder itself is locked, so no lock file appears among the user's files. Windows and some network file systems
    cannot lock a folder, and there the block runs without a lock.
    """
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with contextlib.suppress(OSError):
                stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # a child process may share the descriptor
        yield


def make_private_folder(folder: Path) -> None:
    """Create the folder if it is missing, and make it private to its owner unless it was set up to be shared.

    If the folder is setgid or group-writable, its group keeps its access. If the folder is world-writable, everyone
    keeps their access. A new folder is shared only if it inherits setgid from its parent.
    """
    folder.parent.mkdir(parents=True, exist_ok=True)
    folder.mkdir(0o770 if folder.parent.stat().st_mode & stat.S_ISGID else 0o700, exist_ok=True)
    mode = stat.S_IMODE(folder.stat().st_mode)
    if not mode & stat.S_IWOTH:
        closed = stat.S_IRWXO if mode & (stat.S_ISGID | stat.S_IWGRP) else stat.S_IRWXO | stat.S_IRWXG
        set_mode(folder, mode & ~closed)


def file_mode(folder: Path) -> int:
    """Return the mode for a file in this folder, which is the folder's own read and write permissions."""
    return folder.stat().st_mode & 0o666


def set_mode(path: Path, mode: int) -> None:
    """Change a path's mode, if this user is allowed to."""
    with contextlib.suppress(PermissionError):  # another user owns it, or its file system has no modes
        path.chmod(mode)
