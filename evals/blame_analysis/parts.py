"""Splitting the difference between two versions into parts that can each be reverted."""

import dataclasses
import difflib
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ...core.errors import CheckreinError
from ...core.jsontext import to_text
from ...versions import Prompt
from ...versions.prompt import compile_template
from ..runner.target import VersionSpec

MIN_SIMILARITY = 0.25  # the share of common words at which one paragraph counts as an edit of another
_BREAK = re.compile(r"(\n\s*\n|\n(?=[ \t]*(?:[-*•]|\d+[.)]) ))")  # a blank line, or the start of a list item
_HANDLED_FIELDS = ("name", "version", "template", "examples", "model", "tools", "params")
_Positions = tuple[int | None, int | None]  # an item's index in the baseline and in the candidate


@dataclass(frozen=True)
class Part:
    """One edit between two versions.

    Attributes:
        name: What was edited, such as "paragraph 3", "parameter temperature" or "model".
        before: The text in the baseline, or None if it was added.
        after: The text in the candidate, or None if it was removed.
    """

    name: str
    before: str | None
    after: str | None

    @property
    def change(self) -> str:
        if self.before is None or self.after is None:
            return "added" if self.before is None else "removed"
        return "moved" if self.before == self.after else "changed"


class VersionDiff:
    """The edits between a baseline version and a candidate, as a list of `parts`."""

    def __init__(self, baseline: VersionSpec, candidate: VersionSpec) -> None:
        assert baseline.prompt and candidate.prompt
        self._versions, self._prompts = (baseline, candidate), (baseline.prompt, candidate.prompt)
        old, new = self._prompts
        self._pieces = _pieces(old.template), _pieces(new.template)
        self._template = _Edits("paragraph", *([text for _, text in side] for side in self._pieces))
        self._examples = _Edits("example", *([f"{e.input} → {e.output}" for e in p.examples] for p in self._prompts))
        self._tools = _entries("description of {}", old.tools, new.tools)
        self._params = _entries("parameter {}", old.params, new.params)
        self._settings = _entries("{}", _settings(old), _settings(new))
        models = baseline.model_name or old.model, candidate.model_name or new.model
        self._model = Part("model", *models) if models[0] != models[1] else None
        named = [*self._tools.values(), *self._params.values(), *self._settings.values(), self._model]
        self.parts = list(dict.fromkeys(filter(None, [*self._template.parts, *self._examples.parts, *named])))

    def reverting(self, parts: Collection[Part]) -> VersionSpec:
        """Return the candidate version with the edits in `parts` undone."""
        old, new = self._prompts

        def mixed(edits: dict[str, Part], before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
            keys = [key for key, part in edits.items() if part in parts]
            return {k: v for k, v in after.items() if k not in keys} | {k: before[k] for k in keys if k in before}

        pieces = [self._pieces[side][index] for side, index in self._template.chosen(parts)]
        model_side = 0 if self._model in parts else 1
        prompt = dataclasses.replace(
            new,
            template="".join((separator if number else "") + text for number, (separator, text) in enumerate(pieces)),
            examples=[self._prompts[side].examples[index] for side, index in self._examples.chosen(parts)],
            model=self._prompts[model_side].model,
            tools=mixed(self._tools, old.tools, new.tools),
            params=mixed(self._params, old.params, new.params),
            **mixed(self._settings, _settings(old), _settings(new)),
        )
        return VersionSpec(prompt.as_draft(), self._versions[model_side].model)


class _Edits:
    """The edits that turn one list of texts, such as a prompt's paragraphs, into another.

    A moved text is aligned as a removal and an addition. Both share one `Part`, so that they are reverted together.
    """

    def __init__(self, noun: str, old: list[str], new: list[str]) -> None:
        self._alignment = list(_alignment(old, new))
        removed = {old[i]: (i, j) for i, j in self._alignment if i is not None and j is None}
        parts: dict[_Positions, Part] = {}
        for i, j in self._alignment:
            before, after = None if i is None else old[i], None if j is None else new[j]
            if before != after and (i, j) not in parts:
                name = f"the baseline's {noun} {(i or 0) + 1}" if j is None else f"{noun} {j + 1}"
                parts[i, j] = Part(name, before, after)
                if before is None and after in removed:
                    parts[i, j] = parts[removed.pop(after)] = Part(name, after, after)
        self.parts = [parts.get(pair) for pair in self._alignment]

    def chosen(self, reverted: Collection[Part]) -> Iterator[tuple[int, int]]:
        """Yield the items of the new list as it would be with the edits in `reverted` undone.

        Each item is given as `(side, index)`. `side` is 0 for the baseline's list or 1 for the candidate's, and `index`
        is the item's index in that list.
        """
        for pair, part in zip(self._alignment, self.parts, strict=True):
            side = 0 if part in reverted else 1
            if (index := pair[side]) is not None:
                yield side, index


def _alignment(old: list[str], new: list[str]) -> Iterator[_Positions]:
    """Align two lists of texts as a diff does, and yield `(index in old, index in new)` for each item.

    Equal or similar texts are paired. An added text has None as its old index, and a removed text has None as its new
    index.
    """

    def similarity(pair: tuple[int, int]) -> float:
        return difflib.SequenceMatcher(None, old[pair[0]].split(), new[pair[1]].split()).quick_ratio()

    def paired(left: Sequence[int], right: Sequence[int]) -> Iterator[_Positions]:
        best = max(((i, j) for i in left for j in right if old[i] not in new), key=similarity, default=None)
        if best and (similarity(best) >= MIN_SIMILARITY or len(left) == len(right) == 1):
            yield from paired([i for i in left if i < best[0]], [j for j in right if j < best[1]])
            yield best
            yield from paired([i for i in left if i > best[0]], [j for j in right if j > best[1]])
        else:
            yield from itertools.chain(((i, None) for i in left), ((None, j) for j in right))

    for tag, start, end, new_start, new_end in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        left, right = range(start, end), range(new_start, new_end)
        yield from zip(left, right, strict=True) if tag == "equal" else paired(left, right)


def _pieces(template: str) -> list[tuple[str, str]]:
    """Split a prompt template into paragraphs and list items, and return `(separator before it, text)` for each.

    A Jinja block, such as `{% if %}` to `{% endif %}`, is never split, even if it spans several paragraphs.
    """
    cut, pieces = ["\n\n", *_BREAK.split(template)], list[tuple[str, str]]()
    for separator, text in zip(cut[::2], cut[1::2], strict=True):
        if pieces and not _is_valid_template(pieces[-1][1]):
            pieces[-1] = pieces[-1][0], pieces[-1][1] + separator + text
        else:
            pieces.append((separator, text))
    return pieces if template else []


def _is_valid_template(template: str) -> bool:
    try:
        compile_template(template, "")
    except CheckreinError:
        return False
    return True


def _settings(prompt: Prompt) -> dict[str, Any]:
    return {name: value for name, value in vars(prompt).items() if name not in _HANDLED_FIELDS}


def _entries(name: str, old: dict[str, Any], new: dict[str, Any]) -> dict[str, Part]:
    """Compare two dicts, and return a `Part` (an edit) for each key whose value differs, indexed by that key.

    `name` is a format string that turns the key into the edit's name, such as "parameter {}".
    """
    return {
        key: Part(name.format(key), *(None if side.get(key) is None else to_text(side[key]) for side in (old, new)))
        for key in old | new
        if old.get(key) != new.get(key)
    }
