"""Programs and data that are not part of the project."""

import json
import os
import shutil
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]
SHARED_DATA = CHECKOUT.parent / "shared" / "data"


def absent(reason):
    """Skip for a user, and fail in CI."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def shared_file(name):
    if not (SHARED_DATA / name).exists():
        absent(f"needs the public test data ../shared/data/{name}")
    return SHARED_DATA / name


def expected(name):
    """Return the correct figures for a shared data file."""
    return json.loads(shared_file("expected.json").read_text())[name]


def program(name):
    return shutil.which(name) or absent(f"needs the program {name} on PATH")
