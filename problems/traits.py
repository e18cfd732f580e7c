"""The features of a task that are not wrong in themselves, but may be associated with a bad score.

These features are the task's tools, the words in its input, its metadata, and its model, agent, version and release.
"""

import functools
import itertools
import re

from ..core.jsontext import to_text
from ..tracing.queries import TaskDetails
from .features import Feature

_MAX_VALUE_LENGTH = 60  # a longer value of metadata is free text, and not a category
_CJK = "\u3040-\u30ff\u3400-\u9fff"  # these scripts have no spaces, so each pair of characters stands for a word
_WORDS = re.compile(rf"(?<![\w@.-])([^\W\d_{_CJK}]{{3,30}})(?![\w@]|[-.]\w)|(?=([{_CJK}]{{2}}))")
_COMMON_WORDS = """
    about after again all also and any are been before being but can could did didn does doesn don for from get give got
    had has have hello help her here hey him his how into isn its just know let like make may more much need not now off
    one only other our out over please same see she should some still such tell than thank thanks that the their them
    then there these they this those too use very want was way were what when where which while who why will with would
    yes yet you your
"""
_IGNORED = frozenset(_COMMON_WORDS.split())


def traits(task: TaskDetails) -> set[Feature]:
    """Return a task's features that are not wrong in themselves, such as its tools and the words in its input.

    `patterns.py` tests which of them go with a bad score.
    """
    tools = [call.name for call in task.tools]
    found = {Feature("tool", name) for name in set(tools)}
    found |= {Feature("sequence", *pair) for pair in set(itertools.pairwise(tools))}
    found |= {Feature("label", "model", name) for name in task.models}
    found |= {Feature("label", key, task.labels[key]) for key in ("agent", "version", "release") if key in task.labels}
    for key, value in task.metadata.items():
        if isinstance(value, str | int) and len(text := to_text(value)) <= _MAX_VALUE_LENGTH:
            found.add(Feature("metadata", key, text))
    words = (word or pair for word, pair in _WORDS.findall((task.input or "").lower()))
    return found | {_topic(word) for word in words if word not in _IGNORED}


@functools.lru_cache(maxsize=65_536)
def _topic(word: str) -> Feature:
    """Return the feature that says that a task's input contains `word`. An English plural counts as its singular."""
    if len(word) > 4 and word.endswith("ies"):
        word = word[:-3] + "y"
    elif len(word) > 3 and word.endswith("s") and not word.endswith(("ss", "us", "is")):
        word = word[:-2] if word.endswith(("sses", "xes", "shes", "tches")) else word[:-1]
    return Feature("topic", word)
