"""What a workspace keeps private, as a value that a server can hand to its agents."""

import hashlib
import re
from dataclasses import dataclass

_PSEUDONYM = re.compile(r"\[redacted id_[0-9a-f]{16}\]")


@dataclass(frozen=True)
class PrivacyRules:
    """The user's function is no part of this: a server never names code for an agent to run."""

    capture_content: bool = True
    redact: tuple[str, ...] = ()
    patterns: tuple[tuple[str, str], ...] = ()  # name and RE2 pattern


def pseudonym(identity: str) -> str:
    """What stands for a user or a conversation whose id must be redacted. Two ids stay apart, and can be found."""
    if _PSEUDONYM.fullmatch(identity):
        return identity
    return f"[redacted id_{hashlib.sha256(identity.encode(errors='replace')).hexdigest()[:16]}]"
