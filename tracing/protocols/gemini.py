"""Google's `generateContent` API, at the Gemini API or on Vertex AI."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar
from urllib.parse import quote, unquote

from ...core.jsontext import to_json
from ...core.messages import tool_calls
from ...core.usage import Usage
from .base import (
    Body,
    StreamReader,
    WireFault,
    WireProtocol,
    WireReply,
    WireRequest,
    finish_reason_of,
    new_id,
    tool_spec,
    with_value,
    without,
)
from .counts import UsageCounts
from .fields import flat_params
from .gemini_messages import (
    as_list,
    camel,
    camel_name,
    made_up_ids,
    read_content,
    read_contents,
    read_message,
    write_messages,
    write_parts,
)
from .gemini_stream import GeminiReader, stream_chunks
from .sse import encode_event

_MODEL = re.compile(r"(?:(?<=/models/)|(?<=/tunedModels/)|(?<=/endpoints/))[^/:?]+(?=:\w+/?(?:\?|$))")
_FILTERED = (
    *("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR"),
    *("IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION"),
)
_FINISH_REASONS = {"STOP": "stop", "MAX_TOKENS": "length", **dict.fromkeys(_FILTERED, "content_filter")}
_STOP_REASONS = {"stop": "STOP", "tool_calls": "STOP", "length": "MAX_TOKENS", "content_filter": "SAFETY"}
# Google's older clients ask for enums as numbers.
_NUMBERED_REASONS = {1: "STOP", 2: "MAX_TOKENS", 3: "SAFETY", 4: "RECITATION", 5: "OTHER"}
_NUMBERED_MODALITIES = {1: "TEXT", 2: "IMAGE", 3: "VIDEO", 4: "AUDIO", 5: "DOCUMENT"}
_STATUS_NAMES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}
_MODES = {"auto": "AUTO", "required": "ANY", "none": "NONE"}
_CONFIGS = ("generationConfig", "thinkingConfig", "toolConfig", "functionCallingConfig")
_BUDGET, _LEVEL = (f"generationConfig.thinkingConfig.thinking{name}" for name in ("Budget", "Level"))


class GoogleProtocol(WireProtocol):
    """The base class of Google's protocols, in which the URL names the model."""

    provider = "gcp.gemini"

    def read_error(self, status: int, body: Any, headers: Mapping[str, str] | None = None) -> WireFault | None:
        return super().read_error(status, body[-1] if body and isinstance(body, list) else body)

    def write_error(self, fault: WireFault) -> tuple[dict[str, str], Body]:
        status = fault.status or 500
        name = _STATUS_NAMES.get(status, "INTERNAL" if status >= 500 else "INVALID_ARGUMENT")
        own = fault.code if fault.code and fault.code.isupper() else name
        return {}, {"error": {"code": status, "message": fault.message, "status": own}}

    def with_model(self, url: str, body: Body, model: str) -> tuple[str, Body]:
        return _MODEL.sub(quote(model.removeprefix("models/"), safe="@"), url, count=1), body


class Gemini(GoogleProtocol):
    """The protocol of `POST /models/NAME:generateContent` and `:streamGenerateContent`.

    Gemini may return a tool call without an id. An id is then made from the call's position in the conversation. So the
    call has the same id in the reply as in the later requests that include it.

    Args:
        id_prefix: Text to include in the ids that are made for a reply's tool calls.
    """

    name = "gemini"
    param_paths: ClassVar[Mapping[str, str | None]] = {
        "max_tokens": "generationConfig.maxOutputTokens",
        "max_completion_tokens": "generationConfig.maxOutputTokens",
        "stop": "generationConfig.stopSequences",
        "n": "generationConfig.candidateCount",
        "logprobs": "generationConfig.responseLogprobs",
        "top_logprobs": "generationConfig.logprobs",
        **{
            name: f"generationConfig.{camel_name(name)}"
            for name in (
                *("temperature", "top_p", "top_k", "seed", "presence_penalty", "frequency_penalty"),
                *("max_output_tokens", "stop_sequences"),
            )
        },
        "reasoning_effort": _LEVEL,
        "thinking_budget": _BUDGET,
        "include_thoughts": "generationConfig.thinkingConfig.includeThoughts",
        "service_tier": "serviceTier",
        "tool_choice": "toolConfig.functionCallingConfig",
        **dict.fromkeys(("logit_bias", "parallel_tool_calls")),
    }

    def __init__(self, id_prefix: str = "") -> None:
        self._id_prefix = id_prefix

    def matches(self, path: str) -> bool:
        return path.endswith((":generateContent", ":streamGenerateContent")) and bool(_MODEL.search(path))

    def accepts(self, url: str, body: Body) -> bool:
        return isinstance(body.get("contents"), list | dict)

    def read_request(self, url: str, body: Body) -> WireRequest:
        given = _camel_configs(body)
        params = flat_params(without(given, "contents", "systemInstruction", "tools", "model"), self.param_paths)
        listed = list(map(camel, as_list(given.get("tools"))))
        functions = [camel(each) for tool in listed for each in as_list(tool.get("functionDeclarations"))]
        if built_in := [rest for tool in listed if (rest := without(tool, "functionDeclarations"))]:
            params["tools"] = built_in
        if "tool_choice" in params:
            params["tool_choice"] = _read_tool_choice(params["tool_choice"])
        if isinstance(params.get("reasoning_effort"), str):
            params["reasoning_effort"] = params["reasoning_effort"].lower()
        config = params.pop("generationConfig", {})
        if schema := _schema_in(config, "responseJsonSchema", "responseSchema"):
            config = without(config, "responseJsonSchema", "responseSchema", "responseMimeType")
        instruction = list(map(camel, as_list(given.get("systemInstruction", {}).get("parts"))))
        system = [{"role": "system", "content": read_content(instruction)}] if instruction else []
        state = without({"cachedContent": params.pop("cachedContent", None)})
        return WireRequest(
            model_of(url),
            [*system, *read_contents(as_list(given["contents"]))],
            [
                tool_spec(each["name"], each.get("description"), _schema_in(each, "parametersJsonSchema", "parameters"))
                for each in functions
            ],
            params | ({"generationConfig": config} if config else {}),
            stream=":streamGenerateContent" in url,
            output_schema=schema,
            state=state,
            url=url,
            body=body,
        )

    def write_request(self, request: WireRequest) -> Body:
        system, turns = write_messages(request.messages)
        body = _camel_configs(without(request.params, *self.param_paths))
        body |= request.state
        body["contents"] = turns
        if system:
            given = as_list(body.get("systemInstruction", {}).get("parts"))
            body["systemInstruction"] = {"parts": [*given, *system]}
        if request.tools:
            own = [without(tool, "parameters") | {"parametersJsonSchema": tool["parameters"]} for tool in request.tools]
            body["tools"] = [{"functionDeclarations": own}, *body.get("tools", ())]
        for name, value in without(request.params).items():
            if name in self.param_paths:
                body = self.with_param("", body, name, value)
        if request.output_schema:
            body = with_value(body, "generationConfig.responseMimeType", "application/json")
            body = with_value(body, "generationConfig.responseJsonSchema", request.output_schema)
        return body

    def read_reply(self, body: Body, request: WireRequest) -> WireReply:
        blocked = (body.get("promptFeedback") or {}).get("blockReason")
        candidate = {} if blocked else body["candidates"][0]
        message = read_message((candidate.get("content") or {}).get("parts") or [], self._ids_after(request))
        reason = "SAFETY" if blocked else candidate.get("finishReason")
        reason = _NUMBERED_REASONS.get(reason, "OTHER") if isinstance(reason, int) else reason
        has_called = reason == "STOP" and "tool_calls" in message
        usage = body.get("usageMetadata") or {}
        tier = usage.get("serviceTier") or usage.get("trafficType") or request.params.get("service_tier")
        return WireReply(
            message,
            _read_usage(body, request),
            model=body.get("modelVersion"),
            id=body.get("responseId"),
            finish_reason="tool_calls" if has_called else reason and _FINISH_REASONS.get(reason, reason),
            service_tier=tier.lower().removeprefix("traffic_type_") if isinstance(tier, str) else None,
            stop_reason=reason,
        )

    def write_reply(self, reply: WireReply, request: WireRequest) -> Body:
        usage, own_reason = reply.usage, reply.stop_reason or ""
        sent, received, thoughts = usage.input_tokens or 0, usage.output_tokens or 0, usage.reasoning_tokens or 0
        content = {"role": "model", "parts": write_parts(reply.message) or [{"text": ""}]}
        reason = own_reason if own_reason in _FINISH_REASONS else _STOP_REASONS[finish_reason_of(reply)]
        counts = {
            "promptTokenCount": sent,
            "cachedContentTokenCount": usage.cache_read_tokens,
            "candidatesTokenCount": max(received - thoughts, 0),
            "thoughtsTokenCount": usage.reasoning_tokens,
            "totalTokenCount": sent + received,
        }
        return {
            "candidates": [{"content": content, "finishReason": reason, "index": 0}],
            "usageMetadata": without(counts),
            "modelVersion": reply.model or request.model,
            "responseId": reply.id or new_id(""),
        }

    def stream_reader(self, request: WireRequest) -> StreamReader:
        return GeminiReader(self._ids_after(request))

    def write_stream(self, body: Body, request: WireRequest) -> Iterator[bytes]:
        chunks = stream_chunks(body)
        return iter([to_json(list(chunks)).encode()]) if _wants_array(request) else map(encode_event, chunks)

    def content_type(self, request: WireRequest) -> str:
        return "application/json" if _wants_array(request) else super().content_type(request)

    def with_param(self, url: str, body: Body, name: str, value: Any) -> Body:
        body = _camel_configs(body)
        if value is not None and name in ("reasoning_effort", "thinking_budget"):  # the API rejects both together
            body = with_value(with_value(body, _BUDGET, None), _LEVEL, None)
            value = value.upper() if isinstance(value, str) else value
        elif name == "tool_choice" and value is not None:
            value = _write_tool_choice(value)
        elif name == "stop":
            value = ([value] if isinstance(value, str) else value) or None
        return super().with_param(url, body, name if name in self.param_paths else camel_name(name), value)

    def _ids_after(self, request: WireRequest) -> Iterator[str]:
        return made_up_ids(sum(len(tool_calls(message)) for message in request.messages), self._id_prefix)


class VertexGemini(Gemini):
    """Gemini's protocol on Vertex AI, under `/publishers/google/models/NAME` or a tuned model's `/endpoints/ID`."""

    provider = "gcp.vertex_ai"

    def matches(self, path: str) -> bool:
        return super().matches(path) and ("/publishers/" in path or "/endpoints/" in path)


def model_of(url: str) -> str:
    """Return the model that a URL names, or an empty string."""
    return unquote(found[0]) if (found := _MODEL.search(url)) else ""


def _wants_array(request: WireRequest) -> bool:
    return bool(request.url) and "alt=sse" not in request.url


def _camel_configs(fields: Body) -> Body:
    """Convert the keys of a request and of its config objects to camelCase.

    Keys inside schemas and message contents are left alone, because the user chose those names.
    """
    return {name: _camel_configs(value) if name in _CONFIGS else value for name, value in camel(fields).items()}


def _schema_in(fields: Body, json_name: str, openapi_name: str) -> Body | None:
    return fields.get(json_name) or (_json_schema(fields[openapi_name]) if openapi_name in fields else None)


def _json_schema(schema: Body) -> Body:
    """Convert Gemini's own form of a schema, which has types in upper case, to JSON Schema."""
    converted = without(camel(schema), "propertyOrdering")
    if isinstance(kind := converted.get("type"), str):
        converted["type"] = [kind.lower(), "null"] if converted.pop("nullable", None) else kind.lower()
    if "properties" in converted:
        converted["properties"] = {name: _json_schema(part) for name, part in converted["properties"].items()}
    if isinstance(converted.get("items"), dict):
        converted["items"] = _json_schema(converted["items"])
    if "anyOf" in converted:
        converted["anyOf"] = list(map(_json_schema, converted["anyOf"]))
    return converted


def _read_tool_choice(config: Body) -> str | Body:
    """Convert Gemini's function calling `config` to a chat completions `tool_choice`.

    If `tool_choice` cannot express the config, return it unconverted.
    """
    choice = next((name for name, mode in _MODES.items() if mode == str(config.get("mode")).upper()), None)
    allowed = config.get("allowedFunctionNames") or []
    if choice == "required" and len(allowed) == 1:
        return {"type": "function", "function": {"name": allowed[0]}}
    return choice if choice and not allowed else config


def _write_tool_choice(choice: str | Body) -> Body:
    if isinstance(choice, str):
        return {"mode": _MODES.get(choice, choice)}
    return {"mode": "ANY", "allowedFunctionNames": [choice["function"]["name"]]} if "function" in choice else choice


def _read_usage(body: Body, request: WireRequest) -> Usage:
    """Read the token usage of a Gemini reply.

    The API omits a count that is zero. A missing count is taken as zero only if the reported total confirms that.
    """
    given = body.get("usageMetadata") or {}
    details = [name for name in given if name.endswith("TokensDetails")]
    counts, problems = UsageCounts(without(given, "trafficType", "serviceTier", *details)), []
    prompt, for_tools, answer, thoughts, total = (
        counts.take(f"{name}TokenCount") for name in ("prompt", "toolUsePrompt", "candidates", "thoughts", "total")
    )
    sent = None if prompt is None else prompt + (for_tools or 0)
    received: int | None = (answer or 0) + (thoughts or 0)
    if sent is not None and total is not None and total != sent + (received or 0):
        problems.append("usage.totalTokenCount is not the sum of its parts")
    if answer is None and (problems or sent is None or total is None):
        received = None
    inputs = _by_modality(given, "prompt") + _by_modality(given, "toolUsePrompt")
    outputs = _by_modality(given, "candidates")
    grounding = [candidate.get("groundingMetadata") or {} for candidate in body.get("candidates") or ()]
    searches = sum(len(set(filter(None, each.get("webSearchQueries") or ()))) for each in grounding)
    if any("maps" in chunk for each in grounding for chunk in each.get("groundingChunks") or ()):
        problems.append("no count for the provider's tool googleMaps")
    is_billed_once = re.search(r"gemini-[12]\.", body.get("modelVersion") or request.model)  # and not for each query
    usage = Usage(
        input_tokens=sent,
        output_tokens=received,
        cache_read_tokens=counts.take("cachedContentTokenCount"),
        reasoning_tokens=thoughts,
        input_audio_tokens=inputs.get("AUDIO"),
        cache_audio_read_tokens=_by_modality(given, "cache").get("AUDIO"),
        output_audio_tokens=outputs.get("AUDIO"),
        input_image_tokens=inputs.get("IMAGE"),
        output_image_tokens=outputs.get("IMAGE"),
        web_searches=(min(searches, 1) if is_billed_once else searches) or None,
    )
    return counts.checked(usage, problems)


def _by_modality(usage: Body, name: str) -> Counter[str]:
    counts = Counter[str]()
    for detail in usage.get(f"{name}TokensDetails") or ():
        modality = detail.get("modality")
        counts[_NUMBERED_MODALITIES.get(modality, modality)] += detail.get("tokenCount") or 0
    return counts
