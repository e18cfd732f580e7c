"""What a key may do."""

from collections.abc import Collection
from typing import Literal

from .errors import AccessError

KeyScope = Literal["ingest", "memory", "read", "run", "approve", "work", "admin"]
# Their calls are short, and must not wait for reports.
AGENT_SCOPES: frozenset[KeyScope] = frozenset({"ingest", "memory", "work"})


def check_scopes(held: Collection[KeyScope], allowed: Collection[KeyScope], also: KeyScope | None = None) -> None:
    """Refuse a key that is no admin's, unless it holds one of `allowed`, and `also` if that is given."""
    if "admin" in held:
        return
    if not any(scope in allowed for scope in held):
        wanted = " or ".join(sorted({*allowed, "admin"}, reverse=True))
    elif also and also not in held:
        wanted = f"{also} as well"
    else:
        return
    raise AccessError(f"This needs a key with the scope {wanted}, and the key has only {' and '.join(held)}.")
