"""Reading the files that users bring, and writing those that they ask for."""

import contextlib
import gzip
import stat
import zlib
from pathlib import Path

from .errors import CheckreinError

MAX_FILE_BYTES = 1 << 30


def read_bytes(path: Path) -> bytes:
    """A file's content, unpacked if it is gzip."""
    try:
        with path.open("rb") as file:
            packed = file.peek(2).startswith(b"\x1f\x8b")
            too_large = path.stat().st_size > MAX_FILE_BYTES
            content = b"" if too_large else (gzip.open(file) if packed else file).read(MAX_FILE_BYTES + 1)  # noqa: SIM115
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise CheckreinError(f"{path}: the gzip data is damaged ({error}). Copy or pack the file again.") from error
    except OSError as error:
        raise CheckreinError(f"{path}: {error.strerror}. Check the path.") from error
    if too_large or len(content) > MAX_FILE_BYTES:
        raise CheckreinError(f"{path} holds more than the limit of {MAX_FILE_BYTES >> 30} GiB. Split it.")
    return content


def decode_text(content: bytes, path: Path) -> str:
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
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", errors="replace")
    except OSError as error:
        raise CheckreinError(f"{path} cannot be written: {error.strerror}. Choose another path.") from error


# JOINED: Keeping a workspace or a backup private to its owner, unless its folder was set up to be shared.


def make_private_folder(folder: Path) -> None:
    """Create the folder if it is missing, and close it to all users that it was not set up for.

    A folder stays open to its group if it is setgid or the group may write to it, and to everyone if everyone may.
    A new folder is shared only by inheriting setgid from its parent.
    """
    folder.parent.mkdir(parents=True, exist_ok=True)
    folder.mkdir(0o770 if folder.parent.stat().st_mode & stat.S_ISGID else 0o700, exist_ok=True)
    mode = stat.S_IMODE(folder.stat().st_mode)
    if not mode & stat.S_IWOTH:
        closed = stat.S_IRWXO if mode & (stat.S_ISGID | stat.S_IWGRP) else stat.S_IRWXO | stat.S_IRWXG
        set_mode(folder, mode & ~closed)


def file_mode(folder: Path) -> int:
    """Return the mode for a file in this folder: those who may read or write the folder may do so to the file."""
    return folder.stat().st_mode & 0o666


def set_mode(path: Path, mode: int) -> None:
    with contextlib.suppress(PermissionError):  # it is another user's, or its file system has no modes
        path.chmod(mode)
