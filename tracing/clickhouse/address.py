"""The setting that puts the store in ClickHouse. This module needs no ClickHouse library."""

from __future__ import annotations

import os

STORE_VARIABLE = "CHECKREIN_STORE"


def store_url() -> str:
    """Return the URL of the ClickHouse database, or an empty string if spans are stored in the workspace."""
    return os.environ.get(STORE_VARIABLE, "").strip()
