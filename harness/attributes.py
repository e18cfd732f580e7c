"""Steps as span attributes, in the GenAI conventions."""

from ..core.jsontext import to_json
from ..tracing import genai, names
from ..tracing.span import Attributes
from .models import ModelReply, ModelRequest
from .steps import Answer, Request, Step, ToolRequest, ToolResult, path_text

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
PARAMS = "checkrein.params"
EFFECT = "checkrein.tool.effect"


def span_name(request: Request) -> str:
    return f"chat {request.model.name}" if isinstance(request, ModelRequest) else f"execute_tool {request.call.name}"


def request_attributes(step: Step) -> Attributes:
    request = step.request
    attributes = _identity(request) | {names.STEP: path_text(step.path)}
    if isinstance(request, ToolRequest):
        attributes |= {
            names.TOOL_CALL_ID: request.call.id,
            names.TOOL_ARGUMENTS: request.call.arguments,
            "gen_ai.tool.type": "function",
            EFFECT: request.tool and request.tool.options.effect,
        }
        return genai.known(attributes)
    attributes[names.INPUT_MESSAGES] = genai.encode_input(request.messages)
    if request.tools:
        attributes[names.TOOL_DEFINITIONS] = to_json([{"type": "function", **vars(tool)} for tool in request.tools])
    if request.params:
        attributes[PARAMS] = to_json(request.params)
        attributes |= {
            f"gen_ai.request.{name}": request.params.get(key)
            for key, name in _CONVENTIONAL_PARAMS.items()
            if key in request.params
        }
    return genai.known(attributes)


def answer_attributes(request: Request, answer: Answer) -> Attributes:
    attributes = _charges(request, answer)
    if isinstance(answer, ToolResult):
        attributes |= {names.TOOL_RESULT: answer.content, names.ERROR_TYPE: answer.error_type}
    else:
        attributes |= {
            names.OUTPUT_MESSAGES: genai.encode_output(answer.message, answer.finish_reason),
            names.RESPONSE_ID: answer.id,
            names.FINISH_REASONS: answer.finish_reason and [answer.finish_reason],
        }
    return genai.known(attributes)


def billing_attributes(request: Request, answer: Answer) -> Attributes:
    return genai.known(_identity(request) | _charges(request, answer))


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


def _charges(request: Request, answer: Answer) -> Attributes:
    if isinstance(answer, ModelReply):
        billing = {names.RESPONSE_MODEL: answer.model, names.SERVICE_TIER: answer.service_tier}
        return billing | {names.BILLED_USD: answer.billed_usd} | genai.usage_attributes(answer.usage)
    tool = request.tool if isinstance(request, ToolRequest) and answer.ran else None
    return {names.RECORDED_USD: tool and tool.options.cost}
