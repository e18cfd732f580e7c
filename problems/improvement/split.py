"""Dividing the cases between the search and the final comparison.

Cases are divided by key. A case's key is a hash of its input, so cases with the same input stay on the same side. Once
the proposer has replied, the division is permanent. Later improvements of the same prompt never hold out a case that
was searched on, and never search on a case that was held out.
"""

import re
import unicodedata
from collections.abc import Sequence

from ...core.display import plural
from ...core.errors import CheckreinError
from ...evals.comparisons.results import MIN_CASES
from ...evals.datasets.dataset import Case, Dataset, digest
from .records import ImprovementRecord

MIN_SEARCHED = 5
MIN_TO_DIVIDE = 20  # with fewer keys, the search trains and validates on the same cases
MAX_VALIDATION = 50

CaseGroups = dict[str, list[Case]]  # by key


def group_cases(data: Dataset) -> CaseGroups:
    """Group the cases by key, which is a hash of the case's input.

    The groups are sorted by key. That shuffles them in a way that does not depend on the order of the file.
    """
    cases = sorted(data, key=lambda case: case.id)
    keys = [digest(_words([[turn.input for turn in case.turns] or [case.input], case.goal])) for case in cases]
    if len(set(keys)) == 1:  # all inputs are the same, so the cases differ only in their template variables
        keys = [digest(_words(case.variables)) for case in cases]
    groups: CaseGroups = {key: [] for key in sorted(keys)}
    for key, case in zip(keys, cases, strict=True):
        groups[key].append(case)
    return groups


def split_keys(
    keys: Sequence[str], share: float, earlier: Sequence[ImprovementRecord], retest: bool
) -> tuple[list[str], list[str]]:
    """Divide `keys` into `(keys for the search, keys to hold out)`. A key is a hash of a case's input.

    A key that one of the `earlier` improvements has already put on one side stays on that side. Of the new keys, the
    fraction `share` is held out. More are held out if that would leave too few for a verdict.

    A key that was used in an earlier final comparison is in neither list. With `retest`, it is held out again.
    """
    started = [record for record in earlier if record.proposals]
    searched = {key for record in started for key in record.searched}
    reserved = {key for record in started for key in record.held_out} - searched
    tested = {key for record in started if record.chosen is not None for key in record.held_out}
    new = [key for key in keys if key not in searched and key not in reserved]
    held_out = [key for key in keys if key in reserved and (retest or key not in tested)]
    taken = max(round(share * len(new)), MIN_CASES - len(held_out))
    held_out += new[:taken]
    search = [key for key in keys if key in searched] + new[taken:]
    if len(held_out) < MIN_CASES and tested.intersection(keys) and not retest:
        raise CheckreinError(
            f"An earlier improvement of this prompt has used these cases, and {len(held_out)} are still unseen. A "
            f"verdict needs {MIN_CASES}. Add new cases, or add --retest to use the same held-out cases again with a "
            "stricter test. To see the earlier result, give its command with --resume."
        )
    if len(held_out) < MIN_CASES or len(search) < MIN_SEARCHED:
        raise CheckreinError(
            f"The dataset has {plural(len(keys), 'different input')}: {len(held_out)} to hold out, and {len(search)} "
            f"for the search. The verdict needs {MIN_CASES}, and the search needs {MIN_SEARCHED}. Add cases"
            + (", or lower --held-out." if len(held_out) > MIN_CASES else ".")
        )
    return search, held_out


def earlier_tests(record: ImprovementRecord, others: Sequence[ImprovementRecord]) -> int:
    """Count the other improvements that have tested a draft on any of the cases that `record` holds out."""
    own = set(record.held_out)
    return sum(
        each.id != record.id and each.chosen is not None and not own.isdisjoint(each.held_out) for each in others
    )


def training_and_validation(groups: CaseGroups, keys: Sequence[str]) -> tuple[list[Case], list[Case]]:
    """Divide the search's cases into `(training, validation)`.

    The proposer reads the failures on the training cases. The scores on the validation cases pick the best prompt. With
    fewer than `MIN_TO_DIVIDE` keys, both lists cover all of `keys`.
    """
    size = min(len(keys) // 2, MAX_VALIDATION)
    training, validation = (keys[size:], keys[:size]) if len(keys) >= MIN_TO_DIVIDE else (keys, keys)
    return [case for key in training for case in groups[key]], [groups[key][0] for key in validation]


def _words(value: object) -> object:
    """Normalize each string in `value`, so that "Where is it?" equals "where is  it".

    This removes differences in capitals, in spacing, and in the punctuation that ends a word.
    """
    if isinstance(value, dict):
        return {name: _words(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_words(item) for item in value]
    if not isinstance(value, str):
        return value
    return " ".join(re.sub(r"[.,;:!?](?!\w)", " ", unicodedata.normalize("NFKC", value).casefold()).split())
