"""What a shadow's pairs show besides their figures: the candidate's errors, and settings that the agent ignores."""

from collections import Counter
from collections.abc import Sequence

from ...harness.prompts import Prompt
from ...harness.prompts.settings_used import UsedSettings, ignored_setting
from ...harness.shadowing.pairs import ShadowPair, Side
from ..rollouts.words import describe_errors


def describe_shadow_errors(pairs: Sequence[ShadowPair]) -> str:
    """Name the errors of the shadows that did not complete."""
    failed = [pair.candidate for pair in pairs if pair.candidate and pair.candidate.status != "completed"]
    counts = Counter(side.error_type or side.status for side in failed)
    return describe_errors(counts, next((side.trace_id for side in failed if side.trace_id), None))


def completed_pairs(pairs: Sequence[ShadowPair]) -> list[tuple[Side, Side]]:
    """The sides of the compared pairs whose shadow completed."""
    return [pair.sides for pair in pairs if pair.sides and pair.sides[1].status == "completed"]


def find_ignored_setting(pairs: Sequence[ShadowPair], candidate: Prompt, baseline: Prompt) -> str | None:
    """Say which of the candidate's changed settings reached none of its model calls, or return None."""
    before, after = (_merged([sides[place].settings for sides in completed_pairs(pairs)]) for place in (0, 1))
    return ignored_setting(candidate, after, baseline, before)


def _merged(tasks: list[UsedSettings]) -> UsedSettings:
    names = {name for used in tasks for name in used}
    return {name: sorted({value for used in tasks for value in used.get(name, ())}) for name in names}
