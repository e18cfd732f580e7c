"""Code that Amazon Bedrock's protocols share.

It handles the model's id in the URL, errors, binary streams, and the token counts in response headers.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar
from urllib.parse import quote, unquote

from ...core.jsontext import to_text
from ...core.usage import Usage
from .aws_event_stream import CONTENT_TYPE, FrameDecoder
from .base import Body, StreamReader, WireFault, WireProtocol, WireRequest, without

METRICS = "amazon-bedrock-invocationMetrics"  # the key of the counts in a stream's last chunk

_URL = re.compile(r"(?<=/model/)[^?]+(?=/(converse(?:-stream)?|invoke(?:-with-response-stream)?)/?(?:\?|$))")
_VENDOR = re.compile(r"(?:^|/)(?:[a-z-]+\.)?([a-z0-9]+)\.([a-z]+)[^/]*$")
_ERROR_TYPE = "x-amzn-errortype"
_ERROR_CODES = {
    401: "UnrecognizedClientException",
    402: "ServiceQuotaExceededException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    408: "ModelTimeoutException",
    424: "ModelErrorException",
    429: "ThrottlingException",
    503: "ServiceUnavailableException",
}
_HEADERS = "amazon-bedrock-headers"  # the key under which `with_headers` keeps them
_COUNT_HEADERS = {
    "inputTokenCount": "x-amzn-bedrock-input-token-count",
    "outputTokenCount": "x-amzn-bedrock-output-token-count",
    "cacheReadInputTokenCount": "x-amzn-bedrock-cache-read-input-token-count",
    "cacheWriteInputTokenCount": "x-amzn-bedrock-cache-write-input-token-count",
}
_TIER_HEADERS = {"serviceTier": "x-amzn-bedrock-service-tier", "latency": "x-amzn-bedrock-performanceconfig-latency"}


class BedrockProtocol(WireProtocol):
    """The base class of Bedrock's protocols, whose URL paths have the form `/model/NAME/ACTION`.

    Attributes:
        action: The ACTION in the path of an unstreamed call: "converse" or "invoke".
    """

    provider = "aws.bedrock"
    action: ClassVar[str]

    def matches(self, path: str) -> bool:
        found = _URL.search(path) if "/model/" in path else None
        return found is not None and found[1].startswith(self.action)

    def content_type(self, request: WireRequest) -> str:
        return CONTENT_TYPE if request.stream else "application/json"

    def read_error(self, status: int, body: Any, headers: Mapping[str, str] | None = None) -> WireFault | None:
        if status < 400 or not isinstance(body, dict) or "error" in body:
            return super().read_error(status, body)
        code = _error_code((headers or {}).get(_ERROR_TYPE) or body.get("__type") or "")
        return WireFault(to_text(body.get("message") or body.get("Message") or body), code or None, status)

    def write_error(self, fault: WireFault) -> tuple[dict[str, str], Body]:
        status = fault.status or 500
        code = _ERROR_CODES.get(status, "InternalServerException" if status >= 500 else "ValidationException")
        own = fault.code if fault.code and fault.code.endswith("Exception") else code
        return {_ERROR_TYPE: own}, {"message": fault.message}

    def with_headers(self, body: Body, headers: Mapping[str, str]) -> Body:
        if code := headers.get(_ERROR_TYPE):
            return body | {"__type": _error_code(code)}
        counts = {key: int(headers[name]) for key, name in _COUNT_HEADERS.items() if headers.get(name, "").isdecimal()}
        found = counts | without({key: headers.get(name) for key, name in _TIER_HEADERS.items()})
        return body | {_HEADERS: found} if found else body

    def split_headers(self, body: Body) -> tuple[dict[str, str], Body]:
        known = metrics_of(body)
        headers = {name: str(known[key]) for key, name in (_COUNT_HEADERS | _TIER_HEADERS).items() if key in known}
        return headers, {key: value for key, value in body.items() if key not in (_HEADERS, METRICS)}

    def with_model(self, url: str, body: Body, model: str) -> tuple[str, Body]:
        return _URL.sub(quote(model, safe=""), url, count=1), body | {"model": model} if "model" in body else body


class FrameReader(StreamReader):
    """A reader of AWS's binary event stream."""

    def __init__(self) -> None:
        super().__init__()
        self._frames = FrameDecoder()

    def decode(self, data: bytes) -> list[Body]:
        return self._frames.decode(data)


def model_of(url: str) -> str:
    """Return the model id or ARN in a URL, or an empty string."""
    return unquote(found[0]) if (found := _URL.search(url)) else ""


def is_streamed(url: str) -> bool:
    return bool((found := _URL.search(url)) and found[1].endswith("stream"))


def family_of(model: str) -> str | None:
    """Return the maker named in a Bedrock model id, such as "anthropic".

    Amazon's own models give "nova" or "titan". An ARN that does not name its model gives None.
    """
    found = _VENDOR.search(model)
    return found and found[2 if found[1] == "amazon" else 1]


def metrics_of(body: Body) -> Body:
    """Return the metrics, such as token counts, that Bedrock adds to a reply from its Invoke API.

    Bedrock sends them in the headers, or in a stream's last chunk.
    """
    return without(body.get(_HEADERS) or {}) | without(body.get(METRICS) or {})


def with_metrics(body: Body, usage: Usage) -> Body:
    """Return the Invoke reply `body` with `usage` added as Bedrock's own token counts. Unknown counts become zero."""
    read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
    counts = (max((usage.input_tokens or 0) - read - written, 0), usage.output_tokens or 0, read, written)
    return body | {METRICS: dict(zip(_COUNT_HEADERS, counts, strict=True))}


def completed_usage(usage: Usage, body: Body) -> Usage:
    """Fill in the token counts that `usage` lacks, from the metrics that Bedrock added to the Invoke reply `body`."""
    uncached, received, read, written = map(metrics_of(body).get, _COUNT_HEADERS)
    if usage.input_tokens is None and uncached is not None:
        sent = uncached + (read or 0) + (written or 0)
        usage = replace(usage, input_tokens=sent, cache_read_tokens=read, cache_write_tokens=written)
    return replace(usage, output_tokens=received) if usage.output_tokens is None else usage


def tier_name(tier: str | None, latency: str | None) -> str | None:
    """Return the service tier that sets the price of a Bedrock call.

    Both `tier` and `latency` affect the price, so their non-default values are joined, as in `priority+optimized`.
    """
    return "+".join(part for part in (tier, latency) if part not in (None, "default", "standard")) or tier


def _error_code(name: str) -> str:
    return name.partition(":")[0].rpartition("#")[2]
