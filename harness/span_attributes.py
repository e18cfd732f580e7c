"""The span attributes of a step, in OpenTelemetry's GenAI conventions."""

import hashlib
from typing import cast

from ..core.jsontext import to_json
from ..core.messages import Inserted, Message
from ..tracing import genai, names
from ..tracing.span import Attributes
from .models import ModelReply, ModelRequest
from .requests import Answer, Request, ToolRequest, ToolResult, path_text
from .step import Step


class Transcript:
    """Encodes a conversation's messages as JSON, and computes their digest.

    Each call usually has the previous call's messages plus a few more, so only the new ones are encoded.
    """

    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._encoded: list[str] = []
        self._hash = hashlib.sha256()

    def json(self, messages: list[Message]) -> str:
        self._update(messages)
        return f"[{','.join(self._encoded)}]"

    def digest(self, messages: list[Message]) -> str:
        self._update(messages)
        return self._hash.hexdigest()[:16]

    def _update(self, messages: list[Message]) -> None:
        if messages[: len(self._messages)] != self._messages:
            self._encoded, self._hash = [], hashlib.sha256()
        for message in messages[len(self._encoded) :]:
            self._encoded.append(genai.encode_input([message])[1:-1])
            self._hash.update(self._encoded[-1].encode())
        self._messages = messages


_CONVENTIONAL_PARAMS = {
    "temperature": "temperature",
    "top_p": "top_p",
    "top_k": "top_k",
    "seed": "seed",
    "max_tokens": "max_tokens",
    "max_completion_tokens": "max_tokens",
    "frequency_penalty": "frequency_penalty",
    "presence_penalty": "presence_penalty",
}


def span_name(step: Step) -> str:
    request = step.request
    if isinstance(request, ModelRequest):
        return f"chat {request.model.name}"
    return request.call.name if step.is_internal else f"execute_tool {request.call.name}"


def request_attributes(step: Step) -> Attributes:
    """Return the attributes that describe the step's request."""
    request = step.request
    if step.is_internal:
        call = cast(ToolRequest, request).call
        return {names.INTERNAL_STEP: call.name, names.STEP: path_text(step.path), names.INPUT: call.arguments}
    attributes = _identity(request) | {
        names.STEP: path_text(step.path) or None,
        names.SIDE_CALL: step.is_side_call or None,
    }
    if isinstance(request, ToolRequest):
        attributes |= {
            names.TOOL_CALL_ID: request.call.id,
            names.TOOL_ARGUMENTS: request.call.arguments,
            "gen_ai.tool.type": "function",
            names.TOOL_EFFECT: request.tool and request.tool.options.effect,
        }
        return genai.without_none(attributes)
    transcript = step.owner.state(Transcript) if step.owner else Transcript()
    attributes[names.INPUT_MESSAGES] = transcript.json(request.messages)
    attributes[names.INSERTED] = [n for n, each in enumerate(request.messages) if isinstance(each, Inserted)] or None
    if step.owner and (protocol := step.owner.prompt.tool_protocol) != "native":
        attributes[names.TOOL_PROTOCOL] = protocol
    if step.notes.instructions:
        attributes[names.INSTRUCTIONS] = to_json(step.notes.instructions)
    if request.tools:
        attributes[names.TOOL_DEFINITIONS] = to_json([{"type": "function", **vars(tool)} for tool in request.tools])
    if request.params:
        attributes[names.PARAMS] = to_json(request.params)
        attributes |= {
            f"gen_ai.request.{name}": request.params.get(key)
            for key, name in _CONVENTIONAL_PARAMS.items()
            if key in request.params
        }
    return genai.without_none(attributes)


def answer_attributes(step: Step, answer: Answer) -> Attributes:
    """Return the attributes that describe the step's answer."""
    if isinstance(answer, ToolResult):
        attributes = {
            names.OUTPUT if step.is_internal else names.TOOL_RESULT: answer.content,
            names.OUTPUT_TYPE: names.JSON_TYPE if answer.is_json else None,
            names.ERROR_TYPE: answer.error_type,
        }
        return genai.without_none(attributes)
    return genai.without_none(
        {
            names.OUTPUT_MESSAGES: genai.encode_output(answer.message, answer.finish_reason),
            names.RESPONSE_ID: answer.id,
            names.FINISH_REASONS: answer.finish_reason and [answer.finish_reason],
            names.UNFINISHED: answer.unfinished,
            names.FIRST_TOKEN_SECONDS: answer.first_token_seconds,
        }
    )


def charge_attributes(request: Request, answer: Answer) -> Attributes:
    """Return all the attributes that the store needs to price a call."""
    if isinstance(answer, ModelReply):
        charge = genai.usage_attributes(answer.usage) | {
            names.RESPONSE_MODEL: answer.model,
            names.SERVICE_TIER: answer.service_tier,
            names.BILLED_USD: answer.billed_usd,
        }
    else:
        tool = request.tool if isinstance(request, ToolRequest) else None
        charge = {names.RECORDED_USD: tool and tool.options.cost} if answer.ran else {names.BILLED_USD: 0.0}
    return genai.without_none(_identity(request) | charge | request.extra_attributes)


def replayed_attributes(step: Step) -> Attributes:
    """Return span attributes that give a replayed step a cost of zero.

    The step's original cost is kept in the `REPLAYED` attribute, which cost reports do not count.
    """
    if step.is_internal:
        return {names.REPLAYED: to_json(step.notes.charge)}
    no_tokens = {names.INPUT_TOKENS: 0, names.OUTPUT_TOKENS: 0} if isinstance(step.request, ModelRequest) else {}
    replaced = {names.REPLACED: True} if step.notes.replaced else {}
    return {names.REPLAYED: to_json(step.notes.charge), names.BILLED_USD: 0.0} | no_tokens | replaced


def _identity(request: Request) -> Attributes:
    if isinstance(request, ToolRequest):
        return {names.OPERATION: "execute_tool", names.TOOL: request.call.name}
    model = request.model
    return {
        names.OPERATION: "chat",
        names.PROVIDER: model.provider,
        names.REQUEST_MODEL: model.name,
        names.SERVER: model.server,
    }
