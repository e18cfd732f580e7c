"""What one model call used: tokens, and searches that the provider ran."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Usage:
    """The usage of one model call. None means unknown.

    Input tokens include cache reads and writes, and output tokens include reasoning.
    """

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    cache_write_1h_tokens: int | None = None  # the part of the cache writes that is kept for an hour
    reasoning_tokens: int | None = None
    estimated: bool = False
    input_audio_tokens: int | None = None  # cached audio included
    cache_audio_read_tokens: int | None = None
    output_audio_tokens: int | None = None
    input_image_tokens: int | None = None
    output_image_tokens: int | None = None
    web_searches: int | None = None  # which the provider ran itself, and charges for
    file_searches: int | None = None
    inexact: str | None = None  # the names of the counts or checks that make this usage uncertain, separated by commas
