"""How a strategy is written: its name, and perhaps its settings, as in `vote(samples=7)`."""

import re

from ...core.errors import CheckreinError

MAX_STRATEGY_SETTING = 100
_SETTING = r"\s*(\w+)\s*=\s*([0-9]{1,9})\s*"
_STRATEGY = re.compile(rf"\s*(\w+)\s*(?:\((?:{_SETTING}(?:,{_SETTING})*)?\)\s*)?")


def parse_strategy(text: str, place: str) -> tuple[str, dict[str, int]]:
    match, settings = _STRATEGY.fullmatch(text), {name: int(value) for name, value in re.findall(_SETTING, text)}
    if not match or not all(1 <= value <= MAX_STRATEGY_SETTING for value in settings.values()):
        raise CheckreinError(
            f"{place}: {text!r} is no strategy. Write a name, such as vote, or a name with settings from 1 to "
            f"{MAX_STRATEGY_SETTING}, such as vote(samples=7)."
        )
    return match[1], settings
