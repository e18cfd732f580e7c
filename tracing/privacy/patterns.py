"""Finding private text with one RE2 pattern, which never backtracks."""

import re
from collections.abc import Iterable
from typing import Any

import re2

from ...core.errors import CheckreinError
from .rules import PrivacyRules

SECRET_NAME = (
    r"(?i:api[_-]?key|password|passwd|secret|secret[_-]?(?:access[_-]?)?key|(?:access|refresh|auth)[_-]?token"
    r"|(?:\b|http_|proxy_)authorization)"  # the header, and not a field such as prior_authorization
)

_LETTER = r"A-Za-z\x{c0}-\x{52f}"  # Latin, Greek and Cyrillic
_KEYS = (
    r"\b(?:sk|gsk|xai|pplx|glpat|xox[abprs])[-_][\w-]{20,}",
    r"\b(?:[sr]k_(?:live|test)|gh[pousr]|github_pat)_\w{16,}",
    r"\bhf_[A-Za-z0-9]{30,}",
    r"\bck_[0-9a-f]{8}_[0-9a-f]{64}",
    r"\bA[KS]IA[0-9A-Z]{16}\b",
    r"\bAIza[\w-]{35}",
    r"\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*",
    r"\b[Bb]earer [\w.~+/=-]{20,}",
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]*PRIVATE KEY-----|\z)",
    r"""://[^\s:/@"]*:[^\s/@"]+@""",
    SECRET_NAME + r"""(?:=[^\s&"',;]{4,}|'? ?[=:] ?'[^'\n]+'| ?= ?"[^"\n]+")""",
)
# Every key matches one of these at any depth of JSON escapes, or has a character of its own written as an escape.
_SIGNS_OF_KEYS = (*(key.replace(r"\b", "") for key in _KEYS), SECRET_NAME.replace(r"\b", ""), r"://|\\/|\\u00[2-7]")
_PHONES = (
    r"\B\+[1-9](?:[ .-]?\(?\d\)?){6,13}[ .-]?\d\b",
    r"(?:\b1[ -]?)?\([2-9]\d\d\) ?\d{3}[ .-]?\d{4}\b",
    r"\b(?:1[ .-])?[2-9]\d\d(?:-\d{3}-|\.\d{3}\.| \d{3} )\d{4}\b",
    r"\b0[1-9]\d{1,3}[ /-]\d{3,4}[ -]?\d{3,4}\b",
    r"\b0[1-9](?:[ .]\d\d){4}\b",
)
_BUILT_IN = {  # by its name in the settings: its name in a placeholder, and its pattern
    "keys": ("key", "|".join(_KEYS)),
    "emails": ("email", rf"[{_LETTER}\d_.%+-]{{1,64}}(?:@|%40)(?:[{_LETTER}\d-]+\.)+[{_LETTER}]{{2,}}"),
    "cards": (
        "card",
        r"\b(?:(?:[46]\d|5[1-5]|2[2-7]|35)\d\d(?:[ -]?\d{4}){3}(?:\d{3})?|3[04678]\d\d[ -]?\d{6}[ -]?\d{4,5})\b",
    ),
    "phones": ("phone", "|".join(_PHONES)),
}
_PLACEHOLDER = r"\[redacted [\w-]+\]"
_UUID = r"\b[[:xdigit:]]{8}(?:-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}\b"
_BASE64 = re.compile(rb"(?=.*[a-z])(?=.*[A-Z])[\w+/-]{200,}")
_ANCHOR = re.compile(r"(?<![\[\\])\^|(?<!\\)\$|\\[Az]")


def placeholder(name: str) -> str:
    return f"[redacted {name}]"


class Patterns:
    def __init__(self, rules: PrivacyRules) -> None:
        for name, pattern in rules.patterns:
            _check(name, pattern)
        sought = [*rules.patterns, *(entry for kind, entry in _BUILT_IN.items() if kind in rules.redact)]
        self.secret_fields = "keys" in rules.redact
        # An anchor means the edge of one value, which a look at a whole JSON document would miss.
        self._anchored = any(_ANCHOR.search(pattern) for _, pattern in rules.patterns)
        hints = [pattern for _, pattern in sought] + [SECRET_NAME + r'"\s*:\s*"'] * self.secret_fields
        self._hints = _search_set(hints)
        self._signs = _search_set(_SIGNS_OF_KEYS) if sought == [_BUILT_IN["keys"]] else None
        # Placeholders and UUIDs are matched only to be passed over.
        choices = [(None, _PLACEHOLDER), *sought, (None, _UUID)]
        self._all = _compile("|".join(f"(?P<rule_{n}>{pattern})" for n, (_, pattern) in enumerate(choices)))
        groups = self._all.groupindex
        self._names = [(groups[f"rule_{n}".encode()], name) for n, (name, _) in enumerate(choices)]
        self._own_groups = {group for group, _ in self._names[1 : 1 + len(rules.patterns)]}

    def may_match(self, text: bytes) -> bool:
        return self._anchored or self._hints.Match(text) is not None

    def may_match_unescaped(self, text: bytes) -> bool:
        """Say whether text could match once its escapes are undone, which is slow. Only keys can be ruled out."""
        return self._signs is None or self._signs.Match(text) is not None

    def replace(self, text: str) -> str:
        raw = text.encode(errors="surrogatepass")
        pieces, copied, position = [], 0, 0
        while position < len(raw) and (match := self._all.search(raw, position)):
            start, end = match.span()
            group, name = next(entry for entry in self._names if match.start(entry[0]) >= 0)
            if start == end or not (group in self._own_groups or _is_real(name, raw, start, end)):
                position = start + 1
                continue
            position = end
            if name:
                shown = placeholder(name).encode()
                pieces += [raw[copied:start], b"://%s@" % shown if raw.startswith(b"://", start) else shown]
                copied = end
        return b"".join([*pieces, raw[copied:]]).decode(errors="surrogatepass") if pieces else text


def _is_real(name: str | None, raw: bytes, start: int, end: int) -> bool:
    """Rule out a card without its check digit, digits within a decimal fraction, and a key's prefix within base64."""
    if name == "key":
        return not (start >= 200 and _BASE64.fullmatch(raw, start - 200, end))
    if name == "phone":
        return not re.fullmatch(rb"\+\d+\.\d+", raw[start:end])
    if name != "card":
        return True
    digits = [byte - ord("0") for byte in reversed(raw[start:end]) if byte not in b" -"]
    checks = (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0
    return checks and not re.fullmatch(rb"\d\.", raw[max(start - 2, 0) : start])


def _options() -> Any:
    options = re2.Options()
    options.log_errors, options.max_mem = False, 64 << 20
    return options


def _search_set(patterns: Iterable[str]) -> Any:
    found = re2.Set.SearchSet(_options())
    for pattern in patterns:
        found.Add(pattern)
    found.Compile()
    return found


def _compile(pattern: str) -> Any:
    return re2.compile(pattern.encode(), _options())


def _check(name: str, pattern: str) -> None:
    place = f"The pattern {name!r} under [privacy.patterns] in checkrein.toml"
    try:
        matches_nothing = _compile(pattern).fullmatch(b"")
    except re2.error as error:
        raise CheckreinError(
            f"{place} is not valid: {error.args[0].decode(errors='replace')}. "
            "Write it in RE2's syntax, which has no look-around and no back-references."
        ) from error
    if matches_nothing:
        raise CheckreinError(f"{place} matches empty text. Make it need at least one character.")
