"""What to check, where, and what to do about it."""

from __future__ import annotations

import re
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ...core.concurrency import call_nonblocking
from ...core.errors import CheckreinError
from ..scope import Scope
from ..task import Action, Place
from ..tools.base import as_name_list

if TYPE_CHECKING:
    from ...versions.lookup import PromptRef
    from ..models import Model

Places = Place | Iterable[Place]
Objection = dict[str, str]  # a `reason`, and any `text` to use instead. It is empty if there is none.

EVERYWHERE: tuple[Place, ...] = typing.get_args(Place)
PERSONAL = ("keys", "emails", "cards", "phones")


class Guard:
    """`check` takes a text, and may be async. It gives None or False to pass it, and True or a reason to object.

    Under "redact" it gives the text to use instead. A check that raises has objected.
    """

    def __init__(
        self, check: Callable[[str], Any], *, on: Places = EVERYWHERE, action: Action = "block", name: str | None = None
    ) -> None:
        self.name = name or str(getattr(check, "__name__", type(check).__name__)).strip("<>")
        self.on, self.action, self._check = as_name_list(on), action, check
        if not callable(check):
            raise CheckreinError(f"A Guard takes a function of a text, not {check!r}. For a rubric, use Guard.judge.")
        _choose(f"The `on` of the guard {self.name}", self.on, EVERYWHERE)
        _choose(f"The `action` of the guard {self.name}", [action], typing.get_args(Action))

    def __repr__(self) -> str:
        return f"Guard({self.name!r})"

    @staticmethod
    def personal_data(
        kinds: Iterable[str] = PERSONAL,
        *,
        patterns: Mapping[str, str] | None = None,
        on: Places = EVERYWHERE,
        action: Action = "redact",
        name: str = "personal_data",
    ) -> Guard:
        """Finds what the traces' redaction finds. `patterns` are further ones by name, in RE2's syntax."""
        from ...tracing.privacy.filters import filter_for_rules
        from ...tracing.privacy.rules import PrivacyRules

        rules = PrivacyRules(redact=tuple(as_name_list(kinds)), patterns=tuple((patterns or {}).items()))
        if rules.redact or not rules.patterns:
            _choose(f"A kind of data for the guard {name}", rules.redact, PERSONAL)
        try:
            privacy = filter_for_rules(rules)
        except CheckreinError as error:
            where = "under [privacy.patterns] in checkrein.toml"
            raise CheckreinError(str(error).replace(where, f"of the guard {name}")) from error

        def check(text: str) -> str | None:
            if (clean := privacy.text(text)) == text:
                return None
            found = {kind for kind in re.findall(r"\[redacted (.+?)\]", clean) if clean.count(kind) > text.count(kind)}
            return clean if action == "redact" else f"it holds personal data ({', '.join(sorted(found))})"

        return Guard(check, on=on, action=action, name=name)

    @staticmethod
    def judge(
        rubric: PromptRef,
        *,
        model: str | Model | None = None,
        at_least: int | None = None,
        on: Places = "output",
        action: Action = "block",
        name: str | None = None,
    ) -> Guard:
        """A model grades the text by a rubric. It objects below `at_least`, by default below the scale's upper half."""
        from .judge import JudgeGuard

        return JudgeGuard(rubric, model, at_least, on, action, name)

    # The rest serves the harness, and is no part of the public interface.

    def prepare(self) -> object:
        """Raise for a mistake in the set-up."""
        return None

    async def inspect(self, scope: Scope, place: Place, text: str) -> Objection:
        async def run(on: Place) -> Objection:
            said = await call_nonblocking(self._check, text)
            if self.action == "redact" and isinstance(said, str):
                return {} if said == text else {"reason": "it replaced some of the text", "text": said}
            return {"reason": said if isinstance(said, str) else "its check objected"} if said else {}

        return dict(await scope.recorded(f"guard {self.name}", run, on=place))


def _choose(what: str, given: Sequence[str], known: Sequence[str]) -> None:
    if wrong := [each for each in given or [""] if each not in known]:
        raise CheckreinError(f"{what} is {wrong[0]!r}. It takes: {', '.join(known)}.")
