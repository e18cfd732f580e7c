"""The versions of Python and of the packages that this process can import."""

import os
import platform
import re
import sys
from contextlib import suppress

_RECORD = re.compile(r"([^-]+)-([^-]+?)(?:-py.*)?\.(?:dist|egg)-info")


def installed_packages() -> dict[str, str]:
    """Return each installed package's version by its normalized name. The name "python" is the interpreter.

    Only the names of the packages' metadata folders are read. Parsing their files would take a hundred times as long.
    """
    found: dict[str, str] = {}
    for folder in reversed(sys.path):
        with suppress(OSError):
            records = filter(None, map(_RECORD.fullmatch, os.listdir(folder or ".")))  # noqa: PTH208
            found |= {re.sub(r"[_.]+", "-", record[1]).lower(): record[2] for record in records}
    return {"python": platform.python_version()} | dict(sorted(found.items()))
