"""The span attributes of a model call that was recorded at the HTTP layer."""

import base64
import dataclasses
import functools
import re
from typing import Any
from urllib.parse import urlsplit

from ...core.jsontext import to_json
from ...core.usage import Usage
from .. import genai, names
from ..protocols import WireProtocol, WireReply, WireRequest
from ..span import Attributes
from .credentials import without_credentials

# The provider at each host whose protocol is another's. Prices follow the host itself, listed here or not.
_PROVIDER_BY_HOST = {
    "azure.ai.openai": r"\.(openai|cognitiveservices)\.azure\.com|\.azure-api\.net",
    "azure.ai.inference": r"\.ai\.azure\.com",
    "gcp.vertex_ai": r"aiplatform\.([\w-]+\.rep\.)?googleapis\.com",
    "gcp.gemini": r"generativelanguage\.googleapis\.com",
    "aws.bedrock": r"bedrock-[\w.-]+\.(amazonaws\.com|api\.aws)",
    "openrouter": r"openrouter\.ai",
    "groq": r"api\.groq\.com",
    "deepseek": r"api\.deepseek\.com",
    "mistral_ai": r"api\.mistral\.ai",
    "x_ai": r"api\.x\.ai",
    "perplexity": r"api\.perplexity\.ai",
    "together": r"api\.together\.(xyz|ai)",
    "fireworks": r"api\.fireworks\.ai",
    "cerebras": r"api\.cerebras\.ai",
    "cohere": r"api\.cohere\.(ai|com)",
}
_HOST_PATTERNS = [(provider, re.compile(f"({hosts})$")) for provider, hosts in _PROVIDER_BY_HOST.items()]
_OLLAMA_PORT = 11434

# The fields in which a reply repeats the servers that the provider calls. The rest of it is the model's output.
_SERVER_LISTS = ("tools", "mcp_servers", "data_sources")


def identity_attributes(protocol: WireProtocol, url: str, request: WireRequest | None) -> Attributes:
    """Return the span attributes that identify a call, such as its provider, model and host.

    They hold no message text.
    """
    tier = request.params.get("service_tier") if request else None
    return _endpoint_attributes(protocol, url, request.model if request else "") | {
        names.REQUEST_STREAM: (request and request.stream) or None,
        names.REQUESTED_TIER: tier if isinstance(tier, str) else None,
    }


@functools.lru_cache(maxsize=256)
def _endpoint_attributes(protocol: WireProtocol, url: str, model: str) -> Attributes:
    address = urlsplit(url)
    return {
        names.OPERATION: protocol.operation,
        names.PROTOCOL: protocol.name,
        names.PROVIDER: _provider(protocol, address.hostname or "", address.port, model),
        names.REQUEST_MODEL: model or None,
        names.SERVER: address.hostname,
        names.SERVER_PORT: address.port,
    }


def _provider(protocol: WireProtocol, host: str, port: int | None, model: str) -> str | None:
    if known := next((provider for provider, pattern in _HOST_PATTERNS if pattern.search(host)), None):
        return known
    if port == _OLLAMA_PORT:
        return "ollama"
    # Local servers speak this protocol too, and an open model there must not get its maker's price.
    return None if protocol.provider == "anthropic" and "claude" not in model.lower() else protocol.provider


def request_content(request: WireRequest) -> Attributes:
    """Return the span attributes that hold a request's messages, tools and parameters."""
    params = request.params | ({"output_schema": request.output_schema} if request.output_schema else {})
    tools = [{"type": "function", **tool} for tool in request.tools]
    return {
        names.INPUT_MESSAGES: genai.encode_input(request.messages),
        names.TOOL_DEFINITIONS: to_json(tools) if tools else None,
        names.PARAMS: to_json(without_credentials(params)) if params else None,
        names.REQUEST_STATE: to_json(request.state) if request.state else None,
    }


def reply_attributes(reply: WireReply, is_whole: bool) -> Attributes:
    """Return the span attributes that describe a reply, such as its token counts, model and finish reason.

    They hold no message text. If `is_whole` is false, the reply was cut short, so the output token counts and the
    finish reason are not set.
    """
    usage = reply.usage if is_whole else _input_only(reply.usage)
    return genai.usage_attributes(usage) | {
        names.RESPONSE_MODEL: reply.model or None,
        names.RESPONSE_ID: reply.id or None,
        names.FINISH_REASONS: (reply.finish_reason,) if reply.finish_reason and is_whole else None,
        names.SERVICE_TIER: reply.service_tier,
        names.BILLED_USD: reply.billed_usd,
        names.EMBEDDING_DIMENSIONS: _dimensions(reply.embeddings[0]) if reply.embeddings else None,
    }


def encode_reply(body: Any) -> str:
    """Return a reply's body as JSON, without any credentials that it repeats from the request."""
    if isinstance(body, dict):
        body = body | {name: without_credentials(body[name]) for name in _SERVER_LISTS if name in body}
    return to_json(body)


def _input_only(usage: Usage) -> Usage:
    """Return `usage` without its output token counts, for a stream that ended early.

    Those counts may be too low, because the provider also bills the tokens that it generated after the stream ended.
    """
    outputs: dict[str, Any] = dict.fromkeys(
        ("output_tokens", "reasoning_tokens", "output_audio_tokens", "output_image_tokens")
    )
    return dataclasses.replace(usage, **outputs)


def _dimensions(vector: Any) -> int:
    return len(base64.b64decode(vector)) // 4 if isinstance(vector, str) else len(vector)  # 32-bit floats
