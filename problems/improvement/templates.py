"""Checking that a proposed template has the Jinja tags of the original, and no others."""

from collections.abc import Iterator
from dataclasses import replace

from ...core.display import shorten
from ...core.errors import CheckreinError
from ...versions import Prompt
from ...versions.prompt import compile_template

_ENDS = ("variable_end", "block_end", "comment_end")


def with_template(prompt: Prompt, template: str) -> Prompt:
    """Return a draft with this template, and all the other settings of `prompt`."""
    return prompt if template == prompt.template else replace(prompt, template=template).as_draft()


def template_refusal(original: str, proposed: str) -> str | None:
    """Return why the template `proposed` may not replace `original`, or None if it may.

    The plain text may change freely, but the Jinja tags must stay the same. A variable such as `{{ name }}` may move,
    but not past a statement such as `{% if %}`, because the variable may be valid only inside that statement.
    """
    if not proposed:
        return "It is empty."
    try:
        compile_template(proposed, "The proposal")
    except (CheckreinError, RecursionError, SyntaxError):
        return "It is not a valid Jinja template."
    old, new = list(_tags(original)), list(_tags(proposed))
    if added := [tag for tag in new if tag not in old]:
        return f"It adds the tag {shorten(' '.join(added[0]), 80)}."
    if dropped := [tag for tag in old if tag not in new]:
        return f"It drops the tag {shorten(' '.join(dropped[0]), 80)}."
    return None if _structure(old) == _structure(new) else "It moves or repeats a {% ... %} tag, or a tag inside one."


def _tags(template: str) -> Iterator[tuple[str, ...]]:
    """Yield the tokens of each Jinja expression, statement and comment. A `{% raw %}` block counts as plain text."""
    tokens: list[str] = []
    for _, kind, text in compile_template(template, "The template").environment.lex(template):
        if kind not in ("data", "whitespace", "raw_begin", "raw_end"):
            tokens.append(text.strip())
        if kind in _ENDS:
            yield tuple(tokens)
            tokens = []


def _structure(tags: list[tuple[str, ...]]) -> list[set[tuple[str, ...]]]:
    """Group Jinja tags into sets, starting a new set at each `{% ... %}` statement."""
    parts: list[set[tuple[str, ...]]] = [set()]
    for tag in tags:
        if tag[0].startswith("{%"):
            parts.append(set())
        parts[-1].add(tag)
    return parts
