"""Parsing and formatting of times. Every stored time is in nanoseconds since the Unix epoch."""

import re
import time
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

from .errors import CheckreinError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?)([smhdw])")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}


def parse_time_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo("UTC" if name.lower() == "utc" else name)
    except (KeyError, ValueError, OSError) as error:
        raise CheckreinError(f"{name!r} is not a time zone. Give a name such as Europe/Berlin or UTC.") from error


def parse_seconds(text: str) -> float:
    """Return the seconds in a duration such as 30s or 7d."""
    if not (length := _DURATION.fullmatch(text)):
        raise CheckreinError(f"{text!r} is not a length of time. Give a number and a unit: 30s, 10m, 24h, 7d or 2w.")
    return float(length[1]) * _UNIT_SECONDS[length[2]]


def parse_user_time(text: str, zone: ZoneInfo, end_of_day: bool = False) -> int:
    """Parse a time that a user typed, and return it in nanoseconds since the epoch.

    The text is an age such as 7d (seven days ago), a date, or a date and time. With `end_of_day`, a date without a time
    means the end of that day instead of its start.
    """
    if _DURATION.fullmatch(text):
        return time.time_ns() - int(parse_seconds(text) * 1e9)
    try:
        moment = datetime.fromisoformat(text)
        if end_of_day and len(text) <= len("2026-09-30"):
            moment += timedelta(days=1)
    except (ValueError, OverflowError) as error:
        raise CheckreinError(
            f"{text!r} is not a time. Give an age (30m, 24h, 7d, 2w), a date (2026-09-30) or both date and time "
            "(2026-09-30T14:00)."
        ) from error
    return _to_nanoseconds(moment, zone)


def parse_month(text: str, zone: ZoneInfo) -> tuple[int, int]:
    """Parse a month such as 2026-09. Return its start and the next month's start, in nanoseconds since the epoch."""
    try:
        first = datetime.combine(date.fromisoformat(f"{text}-01"), datetime.min.time())
        return _to_nanoseconds(first, zone), _to_nanoseconds((first + timedelta(days=31)).replace(day=1), zone)
    except (ValueError, OverflowError) as error:
        raise CheckreinError(f"{text!r} is not a month. Write it as 2026-09.") from error


def parse_iso_time(text: str) -> int:
    """Parse an ISO 8601 time, which is in UTC unless it has an offset. Raise ValueError if it is invalid."""
    return _to_nanoseconds(datetime.fromisoformat(text), parse_time_zone("UTC"))


def format_timestamp(time_ns: int, zone: ZoneInfo) -> str:
    return f"{datetime.fromtimestamp(time_ns // 10**9, zone):%Y-%m-%d %H:%M:%S}"


def _to_nanoseconds(moment: datetime, zone: ZoneInfo) -> int:
    return (moment.replace(tzinfo=moment.tzinfo or zone) - _EPOCH) // timedelta(microseconds=1) * 1000
