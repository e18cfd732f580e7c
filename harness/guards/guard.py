"""`Guard`: what to check, where to check it, and what to do when the check objects."""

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
from .enforcement import Objection

if TYPE_CHECKING:
    from ...versions.lookup import PromptRef
    from ..models import Model
    from .judge import RubricJudge

Places = Place | Iterable[Place]

EVERYWHERE: tuple[Place, ...] = typing.get_args(Place)
PERSONAL = ("keys", "emails", "cards", "phones")


class Guard:
    """A check on an agent's input, tool results or output. Pass it in `Agent(guards=[...])`.

    Args:
        check: A function of the text, which may be async. To accept the text, it returns None or False. To object, it
            returns True, or a string that gives the reason. With `action="redact"`, a returned string is the text to
            use instead. An exception counts as an objection.
        on: Where to check: "input", "output", "tool_results", or a list of them. Defaults to all three.
        action: What to do about an objection. "block" stops the task, or withholds a tool result from the model.
            "redact" replaces the text. "flag" only adds to `Result.flags`.
        name: The guard's name in flags and scores. Defaults to the function's name.

    Raises:
        CheckreinError: If `check` is not callable, or `on` or `action` has an unknown value.
    """

    def __init__(
        self, check: Callable[[str], Any], *, on: Places = EVERYWHERE, action: Action = "block", name: str | None = None
    ) -> None:
        self.name = name or str(getattr(check, "__name__", type(check).__name__)).strip("<>")
        self.on, self.action, self._check = as_name_list(on), action, check
        if not callable(check):
            raise CheckreinError(f"A Guard takes a function of a text, not {check!r}. For a rubric, use Guard.judge.")
        _check_choice(f"The `on` of the guard {self.name}", self.on, EVERYWHERE)
        _check_choice(f"The `action` of the guard {self.name}", [action], typing.get_args(Action))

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
        """Create a guard that finds personal data and secrets, with the same patterns as trace redaction.

        Args:
            kinds: The built-in kinds to find: any of "keys", "emails", "cards" and "phones".
            patterns: More regular expressions to find, by name, in RE2 syntax.
            on: Where to check, as for `Guard`.
            action: What to do with a match, as for `Guard`.
            name: The guard's name in flags and scores.

        Returns:
            The guard.

        Raises:
            CheckreinError: If a kind is unknown, or a pattern is invalid.
        """
        from ...tracing.privacy.filters import filter_for_rules
        from ...tracing.privacy.rules import PrivacyRules

        rules = PrivacyRules(redact=tuple(as_name_list(kinds)), patterns=tuple((patterns or {}).items()))
        if rules.redact or not rules.patterns:
            _check_choice(f"A kind of data for the guard {name}", rules.redact, PERSONAL)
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
        """Create a guard that has a model grade the text against a rubric.

        The model's calls are steps of the task, so they are billed, limited and replayed with it.

        Args:
            rubric: A built-in rubric's name, or your own rubric as a version or a file.
            model: The model that grades. Defaults to the rubric's, then the one under `[judge]` in checkrein.toml, then
                the agent's.
            at_least: The lowest grade that passes. Defaults to the lowest grade above the middle of the rubric's scale.
            on: Where to check, as for `Guard`.
            action: What to do with a lower grade, as for `Guard`.
            name: The guard's name in flags and scores. Defaults to the rubric's name.

        Returns:
            The guard.

        Raises:
            CheckreinError: If `on` or `action` has an unknown value.
        """
        from .judge import RubricJudge

        return _JudgeGuard(RubricJudge(rubric, model, at_least, name), on, action)

    # The methods below are for the harness, and are not public.

    def prepare(self) -> object:
        """Raise `CheckreinError` if the guard is misconfigured."""
        return None

    async def inspect(self, scope: Scope, place: Place, text: str) -> Objection:
        """Check `text` in a recorded step, and return the objection, which is empty if the text passes."""

        async def run(on: Place) -> Objection:
            verdict = await call_nonblocking(self._check, text)
            if self.action == "redact" and isinstance(verdict, str):
                return {} if verdict == text else {"reason": "it replaced some of the text", "text": verdict}
            return {"reason": verdict if isinstance(verdict, str) else "its check objected"} if verdict else {}

        return dict(await scope.recorded(f"guard {self.name}", run, on=place))


class _JudgeGuard(Guard):
    """A guard whose check is a `RubricJudge` instead of a function."""

    def __init__(self, judge: RubricJudge, on: Places, action: Action) -> None:
        super().__init__(bool, on=on, action=action, name=judge.name)
        self._judge = judge

    def prepare(self) -> object:
        return self._judge.prepare()

    async def inspect(self, scope: Scope, place: Place, text: str) -> Objection:
        return await self._judge.inspect(scope, place, text)


def _check_choice(what: str, given: Sequence[str], known: Sequence[str]) -> None:
    if wrong := [each for each in given or [""] if each not in known]:
        raise CheckreinError(f"{what} is {wrong[0]!r}. It takes: {', '.join(known)}.")
