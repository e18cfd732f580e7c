"""Finds private text and replaces it with placeholders, leaving all other bytes as they are.

`Patterns` searches plain text with RE2, a regex engine that never backtracks. `Redactor` applies those patterns to text
that may contain JSON, including JSON that is escaped inside a JSON string.
"""

import bisect
import functools
import itertools
import json
import logging
import re
from collections.abc import Callable, Iterable
from typing import Any

import re2

from ...core.errors import CheckreinError
from .rules import PrivacyRules

SECRET_NAME = (
    r"(?i:api[_-]?key|password|passwd|secret|secret[_-]?(?:access[_-]?)?key|(?:access|refresh|auth)[_-]?token"
    r"|(?:\b|http_|proxy_)authorization)"  # the header, and not a field such as prior_authorization
)

_LETTER = r"A-Za-z\x{c0}-\x{52f}"  # Latin, Greek and Cyrillic
_PRIVATE_KEY_REST = r"(?s:.*?)(?:-----END [A-Z ]*PRIVATE KEY-----|\z)"
_KEYS = (
    r"\b(?:sk|gsk|xai|pplx|glpat|xox[abprs])[-_][\w-]{20,}",
    r"\b(?:[sr]k_(?:live|test)|gh[pousr]|github_pat)_\w{16,}",
    r"\bhf_[A-Za-z0-9]{30,}",
    r"\bck_[0-9a-f]{8}_[0-9a-f]{64}",
    r"\bA[KS]IA[0-9A-Z]{16}\b",
    r"\bAIza[\w-]{35}",
    r"\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*",
    r"\b[Bb]earer [\w.~+/=-]{20,}",
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----" + _PRIVATE_KEY_REST,
    r"""://[^\s:/@"]*:[^\s/@"]+@""",
    SECRET_NAME + r"""(?:=[^\s&"',;]{4,}|'? ?[=:] ?'[^'\n]+'| ?= ?"[^"\n]+")""",
)
# At any depth of JSON escaping, an API key matches one of these, even if one of its own characters is escaped.
_KEY_HINTS = (
    *(key.replace(r"\b", "").removesuffix(_PRIVATE_KEY_REST) for key in (*_KEYS, SECRET_NAME)),
    r"://|\\/|\\u00[2-7]",
)
_PHONES = (
    r"\B\+[1-9](?:[ .-]?\(?\d\)?){6,13}[ .-]?\d\b",
    r"(?:\b1[ -]?)?\([2-9]\d\d\) ?\d{3}[ .-]?\d{4}\b",
    r"\b(?:1[ .-])?[2-9]\d\d(?:-\d{3}-|\.\d{3}\.| \d{3} )\d{4}\b",
    r"\b0[1-9]\d{1,3}[ /-]\d{3,4}[ -]?\d{3,4}\b",
    r"\b0[1-9](?:[ .]\d\d){4}\b",
)
_BUILT_IN = {  # name in the settings: (name in the placeholder, pattern)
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
MAX_ESCAPE_DEPTH = 12
CACHE_CHARACTERS = 4 << 20
LONG_TEXT = 2_000  # characters
MAX_HISTORIES = 128
MAX_HISTORY_CHARACTERS = 256 << 10
_BACKSLASH = ord("\\")  # searching bytes for an int is several times faster than for bytes
_ESCAPE = r'\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})'
_BODY = rf'(?:[^"\\\x00-\x1f]++|{_ESCAPE})'  # of a JSON string
_NUMBER = r"-?\d++(?:\.\d++)?+(?:[eE][-+]?\d++)?+"
_ESCAPES = re.compile(f"(?:{_ESCAPE})++".encode())
_STRING_RUN = re.compile(f"{_BODY}++")
_TOKEN = re.compile(rf'"({_BODY}*+)"(\s*+:\s*+)?|{_NUMBER}')
_JSON_TOKENS = re.compile(
    rf'(?=\s*[\[{{"])(?:"{_BODY}*+"|[\s\[\]{{}}:,]++|{_NUMBER}(?=\s*+[,\]}}])|true|false|null|NaN|-?Infinity)++'
)
_NEXT_OBJECT = re.compile(r",\s*(?=\{)")
_LIST_OF_OBJECTS = re.compile(r'(?:\{.{0,200}?)?\[(\{"\w+":)')
logger = logging.getLogger("checkrein")


def placeholder(name: str) -> str:
    return f"[redacted {name}]"


class Patterns:
    """The built-in and user-defined patterns of a set of rules, compiled together."""

    def __init__(self, rules: PrivacyRules) -> None:
        for name, pattern in rules.patterns:
            _check(name, pattern)
        enabled = [*rules.patterns, *(entry for kind, entry in _BUILT_IN.items() if kind in rules.redact)]
        self.secret_fields = "keys" in rules.redact
        # An anchor refers to the edge of one value, so a search of a whole JSON document would miss it.
        self._anchored = any(_ANCHOR.search(pattern) for _, pattern in rules.patterns)
        hints = [pattern for _, pattern in enabled] + [SECRET_NAME + r'"\s*:\s*"'] * self.secret_fields
        self._hints = _search_set(hints)
        self.only_keys = enabled == [_BUILT_IN["keys"]]
        self._key_hints = _search_set(_KEY_HINTS) if self.only_keys else None
        # Placeholders and UUIDs are matched only so that they are skipped.
        choices = [(None, _PLACEHOLDER), *enabled, (None, _UUID)]
        self._all = _compile("|".join(f"(?P<rule_{n}>{pattern})" for n, (_, pattern) in enumerate(choices)))
        groups = self._all.groupindex
        self._names = [(groups[f"rule_{n}".encode()], name) for n, (name, _) in enumerate(choices)]
        self._own_groups = {group for group, _ in self._names[1 : 1 + len(rules.patterns)]}

    def may_match(self, text: bytes) -> bool:
        """Return False if no pattern can match the text. This is much faster than `replace`."""
        return self._anchored or self._hints.Match(text) is not None

    def may_match_unescaped(self, text: bytes) -> bool:
        """Return False if no pattern could match `text`, even after its JSON escapes were undone.

        A False lets the caller skip the unescaping, which is slow. This check is possible only when API keys are the
        only thing to redact. With any other patterns, the result is always True.
        """
        return self._key_hints is None or self._key_hints.Match(text) is not None

    @functools.cached_property
    def _any_key_hint(self) -> Any:
        return _compile("|".join(_KEY_HINTS))

    def with_key_hints(self, texts: list[str]) -> set[int]:
        """Return the indexes of the texts that may hold an API key, at any depth of JSON escaping."""
        raw = [text.encode(errors="surrogatepass") for text in texts]
        joined, ends = b"\n".join(raw), list(itertools.accumulate(len(each) + 1 for each in raw))
        found, position = set(), 0
        while position < len(joined) and (match := self._any_key_hint.search(joined, position)):
            found.add(place := bisect.bisect_right(ends, match.start()))
            position = ends[place]
        return found

    def replace(self, text: str) -> str:
        """Replace each match in plain text with a placeholder."""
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
    """Return whether `raw[start:end]`, a match of the built-in pattern `name`, should really be redacted.

    Return False for the known false positives: a card number with a wrong check digit, a card or phone number that is
    part of a decimal number, and an API key's prefix that occurs by chance in base64 data.
    """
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
    """Raise CheckreinError if a user's pattern is invalid or matches empty text."""
    place = f"The pattern {name!r} under [privacy.patterns] in checkrein.toml"
    try:
        matches_nothing = _compile(pattern).fullmatch(b"")
    except re2.error as error:
        raise CheckreinError(
            f"{place} is not valid: {error.args[0].decode(errors='replace')}. "
            "Write it in RE2's syntax, which has no look-around and no back-references."
        ) from error
    if matches_nothing:
        raise CheckreinError(f"{place} matches empty text. Make it require at least one character.")


class Redactor:
    """Redacts text and JSON values with the patterns and the user's function, and caches the results."""

    def __init__(self, patterns: Patterns, function: Callable[[str], str] | None = None) -> None:
        self._patterns, self._function = patterns, function
        self._cache: dict[str, str] = {}
        self._cached_characters = 0
        self._histories: dict[str, tuple[str, str]] = {}  # by trace id: its latest messages, raw and redacted
        self._function_failed = False
        self._replace_short = functools.lru_cache(maxsize=8192)(patterns.replace)
        self.only_finds_keys = patterns.only_keys and not function
        self.with_key_hints = patterns.with_key_hints

    def text(self, text: str) -> str:
        """Return `text` with its private parts replaced by placeholders.

        A long JSON list of objects, such as messages, is redacted one object at a time, and each result is cached. So a
        long system prompt that many calls share need not be searched again.
        """
        if len(text) > LONG_TEXT and (opening := _LIST_OF_OBJECTS.match(text)):
            head, *rest = text.split(opening[1])
            pieces = [head, *(opening[1] + piece for piece in rest)]
            redacted = list(map(self._cached, pieces))
            return text if redacted == pieces else "".join(redacted)
        return self._cached(text)

    def history(self, text: str, trace_id: str) -> str:
        """Redact the JSON list of a model call's input messages.

        A call usually repeats the previous call's messages and adds a few. The previous result for `trace_id` is then
        reused, and only the new messages are searched.
        """
        if not is_history(text):
            return self.text(text)
        last, last_redacted = self._histories.get(trace_id, ("", ""))
        if (rest := added_messages(last, text)) is not None:
            redacted_rest = self._redact(rest, 0)
            is_clean = last_redacted is last and redacted_rest == rest
            comma = text[len(last) - 1 : -len(rest)]
            redacted = text if is_clean else "".join((last_redacted[:-1], comma, redacted_rest))
        else:
            redacted = self.text(text)
            redacted = text if redacted == text else redacted
        if redacted.endswith("}]"):
            self._remember(trace_id, text, redacted)
        return redacted

    def last_history(self, trace_id: str) -> str:
        """Return the input messages of a trace's latest model call, as unredacted JSON, or "" if none are cached."""
        return self._histories.get(trace_id, ("", ""))[0]

    def extend_clean_history(self, trace_id: str, earlier: str, text: str) -> bool:
        """Return whether `text`, the JSON list of a model call's input messages, can be stored without redaction.

        `text` must consist of `earlier`, the input messages of the trace's previous call, followed by new messages. The
        caller must already have searched the new messages and found nothing private. So this method checks only
        `earlier`. It returns True if `earlier` is the very string that is cached for `trace_id`, and redaction did not
        change it.

        When the result is True, `text` replaces `earlier` in the cache, unless it is too long to cache.
        """
        last, last_redacted = self._histories.get(trace_id, ("", ""))
        if is_clean := last is earlier and last_redacted is earlier:
            self._remember(trace_id, text, text)
        return is_clean

    def _remember(self, trace_id: str, text: str, redacted: str) -> None:
        if len(text) <= MAX_HISTORY_CHARACTERS:
            if len(self._histories) >= MAX_HISTORIES:
                self._histories = {}
            self._histories[trace_id] = text, redacted

    def value(self, value: Any, name: str = "") -> Any:
        """Redact a JSON value. `name` is the key under which the value was found.

        If `name` suggests a secret, as `api_key` does, a string is replaced whole with a placeholder.
        """
        if isinstance(value, str):
            return placeholder("key") if value and self.is_secret(name) else self.text(value)
        if isinstance(value, dict):
            return {self.name(key): self.value(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [self.value(item, name) for item in value]
        return (type(value) is int and self._redact_number(str(value))) or value

    def name(self, name: str) -> str:
        """Redact a field's name with the patterns only.

        The user's redaction function is not applied to names, so that it cannot break a message's structure.
        """
        return self._replace_short(name)

    def is_secret(self, name: str) -> bool:
        """Return whether a field's name says that its value is a secret, as `api_key` does."""
        return self._patterns.secret_fields and _names_a_secret(name)

    def _cached(self, text: str, depth: int = 0) -> str:
        if (known := self._cache.get(text)) is not None:
            return known
        redacted = self._redact(text, depth)
        self._cached_characters += len(text) + 100
        if self._cached_characters > CACHE_CHARACTERS:
            self._cache, self._cached_characters = {}, 0
        self._cache[text] = redacted
        return redacted

    def _redact(self, text: str, depth: int) -> str:
        if not self._function and not self._may_match(text):
            return text
        if depth < MAX_ESCAPE_DEPTH:
            if _JSON_TOKENS.fullmatch(text):
                return self._json(text, depth)
            if "\\" in text:  # prose that quotes JSON, or truncated JSON
                text = _STRING_RUN.sub(
                    lambda found: self._string(found[0], depth) if "\\" in found[0] else found[0], text
                )
        return self._apply_function(self._patterns.replace(text))

    def _may_match(self, text: str) -> bool:
        """Return False if no pattern can match the text, at any depth of JSON escaping.

        This quick test lets most text skip redaction.
        """
        raw = text.encode(errors="surrogatepass")
        if _BACKSLASH in raw and not self._patterns.may_match_unescaped(raw):
            return False
        if raw.startswith((b'{"', b'[{"')) and _BACKSLASH in raw:  # in JSON, only the unescaped text matters
            raw = _unescape_once(raw)
        for _ in range(MAX_ESCAPE_DEPTH):
            if self._patterns.may_match(raw):
                return True
            if _BACKSLASH not in raw or raw == (raw := _unescape_once(raw)):
                return False
        return True

    def _json(self, text: str, depth: int) -> str:
        secret_at = -1

        def redact_token(token: re.Match[str]) -> str:
            nonlocal secret_at
            body, colon = token.groups()
            if body is None:
                return f'"{replaced}"' if (replaced := self._redact_number(token[0])) else token[0]
            if colon:
                secret_at = token.end() if self.is_secret(body) else -1
                name = self._string(body, depth) if "\\" in body else self.name(body)
                return f'"{name}"{colon}'
            return f'"{placeholder("key") if body and token.start() == secret_at else self._string(body, depth)}"'

        return _TOKEN.sub(redact_token, text)

    def _string(self, body: str, depth: int) -> str:
        """Redact `body`, the still-escaped text between the quotes of a JSON string. The result is escaped too."""
        plain = _unescape(body) if "\\" in body else body
        redacted = self._cached(plain, depth + 1)
        if redacted == plain:
            return body
        return json.dumps(redacted, ensure_ascii=False)[1:-1].encode(errors="backslashreplace").decode()

    def _redact_number(self, number: str) -> str | None:
        """Return a placeholder if a pattern matches the whole of a JSON number, and otherwise None.

        A partial match is ignored, so that a long number such as a timestamp does not lose some of its digits.
        """
        replaced = self._replace_short(number)
        return replaced if replaced.startswith("[") and replaced.index("]") == len(replaced) - 1 else None

    def _apply_function(self, text: str) -> str:
        if not self._function or not text:
            return text
        try:
            redacted = self._function(text)
            if not isinstance(redacted, str):
                raise TypeError("it returned no text")
        except Exception as error:
            if not self._function_failed:  # the error's message may quote the text
                logger.error("The redaction function failed (%s), so its text is left out.", type(error).__name__)
            self._function_failed = True
            return placeholder("unchecked")
        return redacted.encode(errors="replace").decode()


def is_history(text: str) -> bool:
    """Return whether an input looks like a JSON list of messages."""
    return text.startswith("[{") and text.endswith("}]")


def added_messages(earlier: str, text: str) -> str | None:
    """Return the JSON text of the messages that the list `text` has after those of the list `earlier`.

    Both arguments are JSON lists of messages. The result has no opening bracket, but keeps the closing one. Return None
    unless `text` starts with exactly the messages of `earlier`, and then has more.
    """
    if earlier and (comma := _NEXT_OBJECT.match(text, len(earlier) - 1)) and text.startswith(earlier[:-1]):
        return text[comma.end() :]
    return None


@functools.lru_cache(maxsize=8192)
def _names_a_secret(name: str) -> bool:
    return re.search(SECRET_NAME + r"\Z", name) is not None


def _unescape_once(raw: bytes) -> bytes:
    """Undo one level of JSON escapes in `raw`.

    During the work, each escaped backslash is replaced by the byte 0xFF, which UTF-8 never uses. That keeps it from
    being read as the start of another escape.
    """
    raw = raw.replace(b"\\\\", b"\xff").replace(b'\\"', b'"').replace(b"\\n", b"\n")
    if _BACKSLASH in raw:
        raw = _ESCAPES.sub(lambda found: _unescape(found[0].decode()).encode(errors="surrogatepass"), raw)
    return raw.replace(b"\xff", b"\\")


def _unescape(body: str) -> str:
    return str(json.loads(f'"{body}"'))
