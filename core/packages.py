"""The versions of Python and of the packages that this process can import."""

import os
import platform
import re
import sys
from contextlib import suppress

_RECORD = re.compile(r"([^-]+)-([^-]+?)(?:-py.*)?\.(?:dist|egg)-info")


def installed_packages() -> dict[str, str]:
    """Return a dict from each installed package's normalized name to its version. The key "python" has Python's.

    Only the names of the packages' metadata folders are read. Parsing the files in them would take a hundred times as
    long.
    """
    found: dict[str, str] = {}
    for folder in reversed(sys.path):
        with suppress(OSError):
            records = filter(None, map(_RECORD.fullmatch, os.listdir(folder or ".")))  # noqa: PTH208
            found |= {re.sub(r"[_.]+", "-", record[1]).lower(): record[2] for record in records}
    return {"python": platform.python_version()} | dict(sorted(found.items()))
