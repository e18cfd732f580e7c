"""The ways in which a rate can fall short of a call. A cost that has such a gap is inexact."""

from enum import IntFlag, auto
from typing import NamedTuple

from .rows import Row


class RateGap(IntFlag):
    TIER = auto()
    OTHER_UNITS = auto()
    INPUT_AUDIO = auto()
    CACHE_AUDIO_READ = auto()
    OUTPUT_AUDIO = auto()
    OUTPUT_IMAGE = auto()
    CACHE_WRITE_1H = auto()
    WEB_SEARCH = auto()
    FILE_SEARCH = auto()
    OUTPUT_COUNT = auto()
    AUDIO_COUNT = auto()
    IMAGE_COUNT = auto()
    CACHED_AUDIO_COUNT = auto()
    CACHED_IMAGE_COUNT = auto()


class GapCheck(NamedTuple):
    """A rate's gap affects a call whose `used` counts are all above 0, and which lacks the `unknown` count.

    An embedding has no output, so it never lacks a count.
    """

    reason: str
    used: tuple[str, ...] = ()
    unknown: str | None = None

    def applies(self, call: Row) -> bool:
        is_unknown = not self.unknown or (call.get(self.unknown) is None and call.get("kind") != "embedding")
        return is_unknown and all(call.get(column) for column in self.used)

    @property
    def sql(self) -> str:
        unknown = [f"{self.unknown} IS NULL AND kind IS DISTINCT FROM 'embedding'"] if self.unknown else []
        return " AND ".join([*(f"{column} > 0" for column in self.used), *unknown]) or "true"


NO_RATE = "no rate for "  # how the reasons start that a price of the user's own takes away
GAP_CHECKS = {
    RateGap.TIER: GapCheck(NO_RATE + "the service tier on that date"),
    RateGap.OTHER_UNITS: GapCheck("the model also bills units that spans do not count"),
    RateGap.INPUT_AUDIO: GapCheck(NO_RATE + "input_audio", ("input_audio_tokens",)),
    RateGap.CACHE_AUDIO_READ: GapCheck(NO_RATE + "cache_audio_read", ("cache_audio_read_tokens",)),
    RateGap.OUTPUT_AUDIO: GapCheck(NO_RATE + "output_audio", ("output_audio_tokens",)),
    RateGap.OUTPUT_IMAGE: GapCheck(NO_RATE + "output_image", ("output_image_tokens",)),
    RateGap.CACHE_WRITE_1H: GapCheck(NO_RATE + "cache_write_1h", ("cache_write_1h_tokens",)),
    RateGap.WEB_SEARCH: GapCheck(NO_RATE + "web_search", ("web_searches",)),
    RateGap.FILE_SEARCH: GapCheck(NO_RATE + "file_search", ("file_searches",)),
    RateGap.OUTPUT_COUNT: GapCheck("no count of output tokens", unknown="output_tokens"),
    RateGap.AUDIO_COUNT: GapCheck("no count of audio output tokens", unknown="output_audio_tokens"),
    RateGap.IMAGE_COUNT: GapCheck("no count of image output tokens", unknown="output_image_tokens"),
    RateGap.CACHED_AUDIO_COUNT: GapCheck(
        "no count of cached audio tokens", ("input_audio_tokens", "cache_read_tokens"), "cache_audio_read_tokens"
    ),
    RateGap.CACHED_IMAGE_COUNT: GapCheck(
        "no count of cached image tokens", ("input_image_tokens", "cache_read_tokens")
    ),
}


def lacks_rate(reasons: str | None) -> bool:
    """Whether a missing rate is among the reasons for an inexact cost. That is the one kind that a user can fix."""
    return any(reason.startswith(NO_RATE) for reason in (reasons or "").split(", "))
