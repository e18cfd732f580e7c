"""Imitates how JavaScript treats the values, regular expressions and Nunjucks templates in promptfoo's files.

No JavaScript runs. Patterns are translated for `re`, and templates are rendered in Jinja's sandbox.
"""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ...core.display import shorten
from ...core.jsontext import to_json, to_text

if TYPE_CHECKING:
    from jinja2 import Environment, Template

_SPACES = r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"
_PATTERN_TOKEN = re.compile(r"\\k<\w+>|\\.|\[(?:\\.|[^\]\\])*\]|\(\?<(?![=!])|[$.]", re.DOTALL)
_TRANSLATIONS = {
    "$": r"\Z",  # Python's `$` also matches before a final newline
    ".": r"[^\n\r\u2028\u2029]",
    "(?<": "(?P<",
    "[^]": r"[\s\S]",
    r"\s": f"[{_SPACES}]",
    r"\S": f"[^{_SPACES}]",
}
_PROMPTFOO_GLOBALS = {"env", "_conversation"}


def js_text(value: Any) -> str:
    """Write a value as JavaScript does, such as `true` for True and `1` for 1.0. An object is written as JSON."""
    if isinstance(value, list | tuple):
        return ",".join(map(js_text, value))
    is_whole = isinstance(value, float) and value.is_integer()
    return "" if value is None else to_text(int(value) if is_whole else value)


@functools.lru_cache(maxsize=1024)
def compile_pattern(pattern: str) -> re.Pattern[str]:
    """Compile a JavaScript regular expression. A pattern that starts with flags, such as `(?i)`, is read as Python."""

    def translated(found: re.Match[str]) -> str:
        token = found[0]
        if token.startswith(r"\k<"):
            return f"(?P={token[3:-1]})"
        if token.startswith("[") and token not in _TRANSLATIONS:
            inside = re.sub(r"\\.|\[", lambda part: {r"\s": _SPACES, "[": r"\["}.get(part[0], part[0]), token[1:])
            return f"[{inside}"
        return _TRANSLATIONS.get(token, token)

    if re.match(r"\(\?[aimsx]+\)", pattern):
        return re.compile(pattern)
    return re.compile(_PATTERN_TOKEN.sub(translated, pattern), re.ASCII)


def render(text: str, variables: Mapping[str, Any], *, only_if_complete: bool = False) -> str:
    """Render a Nunjucks template with Jinja. Raise `ValueError` if Jinja cannot give the text that Nunjucks would.

    A missing variable is rendered as empty text. With `only_if_complete`, `text` is instead returned unchanged if it
    uses a missing variable or is not a valid template.
    """
    from jinja2 import TemplateSyntaxError

    if not re.search(r"\{[{%#]", text):
        return text
    try:
        template, used = _compiled(text)
        if unavailable := sorted((missing := used - set(variables)) & _PROMPTFOO_GLOBALS):
            raise ValueError(f"checkrein has no `{unavailable[0]}`")
        return text if only_if_complete and missing else template.render(variables)
    except Exception as error:  # a template's expressions can raise anything
        if only_if_complete and isinstance(error, TemplateSyntaxError):
            return text
        raise ValueError(f"the template {shorten(text, 60)!r} cannot be rendered: {error}.") from error


@functools.lru_cache(maxsize=256)
def _compiled(text: str) -> tuple[Template, set[str]]:
    """Return a template, and the names of the variables that it uses."""
    from jinja2.meta import find_undeclared_variables

    environment = _environment()
    return environment.from_string(text), find_undeclared_variables(environment.parse(text))


@functools.cache
def _environment() -> Environment:
    from jinja2 import Undefined
    from jinja2.sandbox import ImmutableSandboxedEnvironment
    from jinja2.utils import missing

    class NunjucksEnvironment(ImmutableSandboxedEnvironment):
        def getattr(self, obj: Any, attribute: str) -> Any:
            if isinstance(obj, Mapping):  # `order.items` is a key, and never the dict's method
                return obj.get(attribute, Undefined(name=attribute))
            return len(obj) if attribute == "length" else super().getattr(obj, attribute)

    def printed(value: Any) -> str:
        if isinstance(value, Undefined) and value._undefined_obj is not missing:  # it may be a property in JavaScript
            value._fail_with_undefined_error()
        return "" if isinstance(value, Undefined) else js_text(value)

    environment = NunjucksEnvironment(keep_trailing_newline=True, finalize=printed)
    environment.filters.update(dump=to_json, load=json.loads)
    return environment
