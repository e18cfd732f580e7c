"""Parse a provider's usage object. A count that is not understood, or does not add up, marks the usage as inexact."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ...core.usage import Usage

# Fields that hold money, times or speeds.
_NOT_A_COUNT = re.compile(r"cost|price|time|latency|duration|per_s|_ms$|tps$")
_MAX_NAMES = 8


class _Counts:
    """The counts in a usage object, by dotted path. Counts that are never taken are reported as unread."""

    def __init__(self, usage: dict[str, Any]) -> None:
        self._unread = dict(_flattened(usage))

    def take(self, *paths: str) -> int | None:
        """Return the count stored under any of these paths. A path whose count disagrees with the first stays
        unread.
        """
        given = {path: self._unread[path] for path in paths if path in self._unread}
        first = next(filter(None, given.values()), 0 if given else None)
        self.ignore(*(path for path, count in given.items() if count == first))
        return None if first is None else round(first)

    def ignore(self, *paths: str) -> None:
        for path in paths:
            self._unread.pop(path, None)

    def problems(self, usage: Usage, others: list[str]) -> str | None:
        """Return the reasons why `usage` is inexact as one string, or None if there are none."""
        unread = sorted(f"usage.{path}" for path, count in self._unread.items() if count > 0)
        return ", ".join(sorted([*unread[:_MAX_NAMES], *_excess_parts(usage), *others])) or None


def read_chat_usage(body: dict[str, Any], request: dict[str, Any]) -> Usage:
    """Read the usage of a chat completion, from OpenAI or a compatible server."""
    counts, problems = _Counts(body.get("usage") or {}), []
    model = str(body.get("model") or request["model"]).lower()
    prompt, completion = "prompt_tokens_details.", "completion_tokens_details."
    sent, received, total = map(counts.take, ("prompt_tokens", "completion_tokens", "total_tokens"))
    reasoning = counts.take(completion + "reasoning_tokens", "reasoning_tokens")
    if total and sent is not None and received is not None and (surplus := total - sent - received):
        # xAI and Gemini leave thinking out of the completion, and Gemini shows it in the total alone.
        if surplus > 0 and not reasoning and "gemini" in model:
            reasoning = surplus
        received += max(surplus, 0)
        problems += ["usage.total_tokens is not the sum of its parts"] * (surplus != reasoning)
    searches = counts.take(
        *(prefix + "web_search_requests" for prefix in ("server_tool_use_details.", "server_tool_use.", prompt))
    )
    if searches is None and ("web_search_options" in request or re.search(r"-search-(preview|api)", model)):
        searches = 1  # these models search once for each call, and do not report it
    if searches is None:
        kinds = {str(tool.get("type")) for tool in request.get("tools") or ()} - {"function", "custom"}
        problems += [f"no count for the provider's tool {kind}" for kind in kinds]
    counts.ignore(prompt + "text_tokens", completion + "text_tokens", "prompt_cache_miss_tokens")
    counts.ignore(completion + "accepted_prediction_tokens", completion + "rejected_prediction_tokens")
    usage = Usage(
        input_tokens=sent,
        output_tokens=received,
        cache_read_tokens=counts.take(
            prompt + "cached_tokens",
            *("prompt_cache_hit_tokens", "cached_tokens", "num_cached_tokens", "cache_read_input_tokens"),
        ),
        cache_write_tokens=counts.take(
            prompt + "cache_write_tokens", prompt + "cache_creation_tokens", "cache_creation_input_tokens"
        ),
        reasoning_tokens=reasoning,
        input_audio_tokens=counts.take(prompt + "audio_tokens"),
        output_audio_tokens=counts.take(completion + "audio_tokens"),
        input_image_tokens=counts.take(prompt + "image_tokens"),
        output_image_tokens=counts.take(completion + "image_tokens"),
        web_searches=searches,
    )
    return replace(usage, inexact=counts.problems(usage, problems))


def read_messages_usage(body: dict[str, Any]) -> Usage:
    """Read the usage of a reply from Anthropic's Messages API."""
    given = dict(body.get("usage") or {})
    # The top-level counts cover only ordinary iterations, and omit those of an advisor or a compaction.
    steps = {step.get("type") for step in given.pop("iterations", None) or ()} - {"message"}
    counts, problems = _Counts(given), [f"usage.iterations.{step}" for step in steps]
    uncached, read, written = (counts.take(f"{kind}input_tokens") for kind in ("", "cache_read_", "cache_creation_"))
    searches, fetches = (counts.take(f"server_tool_use.web_{kind}_requests") for kind in ("search", "fetch"))
    ran_code = any(block["type"].endswith("code_execution_tool_result") for block in body["content"])
    if ran_code and not (searches or fetches):  # it is free together with search or fetch
        problems.append("code execution is billed by the hour")
    counts.ignore("cache_creation.ephemeral_5m_input_tokens")
    usage = Usage(
        input_tokens=None if uncached is None else uncached + (read or 0) + (written or 0),
        output_tokens=counts.take("output_tokens"),
        cache_read_tokens=read,
        cache_write_tokens=written,
        cache_write_1h_tokens=counts.take("cache_creation.ephemeral_1h_input_tokens"),
        reasoning_tokens=counts.take("output_tokens_details.thinking_tokens"),
        web_searches=searches,
    )
    return replace(usage, inexact=counts.problems(usage, problems))


def messages_tier(usage: dict[str, Any], request: dict[str, Any]) -> str | None:
    """Return one tier name, such as `fast+us`, for all the options that change Anthropic's rates."""
    speed, region = (usage.get(name) or request.get(name) for name in ("speed", "inference_geo"))
    parts = (speed, usage.get("service_tier"), region)
    special = [str(part) for part in parts if part not in (None, "standard", "global", "not_available")]
    return "+".join(special) or usage.get("service_tier")


def _flattened(value: Any, path: str = "") -> Iterator[tuple[str, float]]:
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flattened(item, f"{path}.{name}" if path else str(name))
    elif type(value) in (int, float) and 0 <= value < math.inf and not _NOT_A_COUNT.search(path):
        yield path, value


def _excess_parts(usage: Usage) -> Iterator[str]:
    """Yield a description of each partial count that exceeds its total."""
    sent, received = usage.input_tokens, usage.output_tokens
    for parts_name, parts, whole_name, whole in (
        ("cache", (usage.cache_read_tokens, usage.cache_write_tokens), "input", sent),
        ("audio or image", (usage.input_audio_tokens, usage.input_image_tokens), "input", sent),
        ("audio or image", (usage.output_audio_tokens, usage.output_image_tokens), "output", received),
        ("reasoning", (usage.reasoning_tokens,), "output", received),
    ):
        if whole is not None and sum(filter(None, parts)) > whole:
            yield f"more {parts_name} tokens than {whole_name} tokens"
