"""Parsing and formatting the times in a URL, so that the URL selects the same tasks in every browser's time zone.

The parameters `since` and `until` each hold either an age, such as 24h, or an exact time with its UTC offset. A URL can
also filter or group tasks by the keys "hour", "day" and "month". Those keys depend on a time zone, which the parameter
`tz` names.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from ..core.errors import CheckreinError
from ..core.times import parse_time_zone, parse_user_time

CALENDAR_KEYS = ("hour", "day", "month")  # the shortest first
_LATEST_NS = 7_258_118_400 * 10**9  # the year 2200, so that a time fits in 64 bits
_LOST_PLUS = re.compile(r"(T\d\d:[\d:.]+) (\d\d:?\d\d)$")  # a URL reads an offset's unescaped + as a space


def parse_limit(name: str, text: str, zone: ZoneInfo) -> int:
    """Parse `text` as the start or the end of a period, and return that time in nanoseconds since the epoch.

    `name` is "since" for the start, or "until" for the end. For "until", a date without a time means the end of that
    day.
    """
    return min(max(parse_user_time(text, zone, end_of_day=name == "until"), 0), _LATEST_NS)


def link_time(time_ns: int) -> str:
    """Format a time for `since` or `until`, in UTC and to the microsecond."""
    return to_datetime(time_ns, ZoneInfo("UTC")).isoformat().replace("+00:00", "Z")


def to_datetime(time_ns: int, zone: ZoneInfo) -> datetime:
    seconds, microseconds = divmod(time_ns // 1000, 10**6)
    return datetime.fromtimestamp(seconds, UTC).replace(microsecond=microseconds).astimezone(zone)


def as_instant(name: str, text: str, zone: ZoneInfo) -> str:
    """Convert `text`, a local date or time in `zone`, to an exact UTC time for the URL parameter `name`.

    `name` is "since" or "until". `text` is not converted if it is an age such as 24h, if it already has a UTC offset,
    or if it is not a time at all.
    """
    text = _LOST_PLUS.sub(r"\1+\2", text.strip())
    with suppress(ValueError, CheckreinError):
        if datetime.fromisoformat(text).tzinfo is None:
            return link_time(parse_limit(name, text, zone))
    return text


def pin_times(parameters: Mapping[str, list[str]], browser_zone: ZoneInfo) -> dict[str, list[str]]:
    """Return a URL's parameters in a form that means the same in every browser, whatever its time zone.

    A time in `since` or `until` that has no UTC offset is converted to UTC. It is read in the zone that the parameter
    `tz` names. Without `tz`, it is read as UTC, as on the command line.

    If the URL filters or groups by one of `CALENDAR_KEYS` and has no `tz`, then `tz` is set to `browser_zone`.
    """
    pinned, named = dict(parameters), parameters.get("tz")
    with suppress(CheckreinError):  # the page reports an unknown zone
        zone = parse_time_zone(named[-1] if named else "UTC")
        for name in {"since", "until"} & pinned.keys():
            pinned[name] = [as_instant(name, text, zone) for text in pinned[name]]
    keys = [given.partition("=")[0].strip() for name in ("where", "by", "then_by") for given in pinned.get(name, ())]
    if not named and any(key in CALENDAR_KEYS for key in keys):
        pinned["tz"] = [browser_zone.key]
    return pinned
