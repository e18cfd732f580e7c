from __future__ import annotations

import os

STORE_VARIABLE = "CHECKREIN_STORE"


def store_url() -> str:
    return os.environ.get(STORE_VARIABLE, "").strip()
