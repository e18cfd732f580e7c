"""What a key may do."""

from collections.abc import Collection
from typing import Literal

from .errors import AccessError

Scope = Literal["ingest", "memory", "read", "run", "approve", "work", "admin"]
# Their calls are short, and must not wait for reports.
AGENT_SCOPES: frozenset[Scope] = frozenset({"ingest", "memory", "work"})


def check_scopes(held: Collection[Scope], allowed: Collection[Scope]) -> None:
    if "admin" not in held and not any(scope in allowed for scope in held):
        wanted = " or ".join(sorted({*allowed, "admin"}, reverse=True))
        raise AccessError(f"This needs a key with the scope {wanted}, and the key has only {' and '.join(held)}.")
