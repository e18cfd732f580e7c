"""`Feature`, something that a task has or lacks, with its id and its title."""

import hashlib
from typing import NamedTuple

from ..core.jsontext import to_json
from ..tracing.queries.records import ScoreBound

ID_LENGTH = 8

# The kinds of feature that are wrong in themselves. If a problem has several, the first in this order gives the title.
# Causes come first, because a cause such as an error often leads to a symptom such as an empty answer.
CAUSES = ("error", "result_error", "loop")
SYMPTOMS = ("limit", "cut_off", "empty", "refused", "cost")
FAULTS = (*CAUSES, *SYMPTOMS)

_TITLES = {
    "error": "{0} fails: {1}",
    "result_error": "{0} returns an error: {1}",
    "loop": "{0} is called again and again with the same arguments",
    "limit": "{0} stops before it answers: {1}",
    "cut_off": "{0}'s answer is cut off at the token limit",
    "empty": "{0} gives an empty answer",
    "refused": "{0} declines, or says that it does not know",
    "cost": "{0} costs far more than usual",
    "tool": "calling {0}",
    "sequence": "calling {0} and then {1}",
    "topic": 'the word "{0}" in the input',
    "label": "{0} {1}",
    "metadata": "{0} = {1}",
}


class Feature(NamedTuple):
    """Something that a task has or lacks, such as a call of a certain tool.

    `kind` selects a template for the title, and `subject` and `detail` fill it in. For example, `Feature("error",
    "search", "timed out")` has the title "search fails: timed out".
    """

    kind: str
    subject: str
    detail: str = ""

    @property
    def is_fault(self) -> bool:
        """Whether the feature is a problem in itself, whatever the task's score."""
        return self.kind in FAULTS

    def title(self, bad: ScoreBound | None) -> str:
        """Return a title that describes the feature, such as "resolved < 1 goes with calling search".

        `bad` is the condition on a score that makes a task bad. The title of a fault, such as an error, leaves it out.
        """
        text = _TITLES[self.kind].format(self.subject, self.detail).removesuffix(": ")
        return text if self.is_fault else f"{bad} goes with {text}"

    def problem_id(self, bad: ScoreBound | None) -> str:
        """Return the id of the problem that this feature defines.

        The way that the id is computed must never change, because a dismissed or fixed problem is stored under its id.
        """
        parts = [*self, None if self.is_fault else str(bad)]
        return hashlib.sha256(to_json(parts).encode()).hexdigest()[:ID_LENGTH]
