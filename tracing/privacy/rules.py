"""A workspace's privacy rules, as a value that a server can send to its agents."""

import hashlib
import re
from dataclasses import dataclass

_PSEUDONYM = re.compile(r"\[redacted id_[0-9a-f]{16}\]")


@dataclass(frozen=True)
class PrivacyRules:
    """The `[privacy]` settings, in the form that a server sends to its agents.

    The user's redaction function is left out, because a server must never tell an agent what code to run.
    """

    capture_content: bool = True
    redact: tuple[str, ...] = ()
    patterns: tuple[tuple[str, str], ...] = ()  # name and RE2 pattern


def pseudonym(identity: str) -> str:
    """Return the replacement for a user or conversation id that must be redacted.

    It is a hash, so different ids stay distinct, and the traces of one id can still be found.
    """
    if _PSEUDONYM.fullmatch(identity):
        return identity
    return f"[redacted id_{hashlib.sha256(identity.encode(errors='replace')).hexdigest()[:16]}]"
