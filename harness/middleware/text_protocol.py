"""Tool calls for models without native tool support. `models.text_protocol` defines the formats."""

import dataclasses
import uuid

from ...core.messages import ToolCall, assistant_message, message_text
from ...tracing import names
from ..models import ModelReply, ModelRequest
from ..models.text_protocol import PROTOCOLS, as_text, rules_for
from ..requests import Answer
from ..step import Proceed, Step


async def text_protocol(step: Step, proceed: Proceed) -> Answer:
    """Middleware that lets a model without native tool support call tools by writing text.

    If the prompt's `tool_protocol` names a text format, the request's tools and earlier tool calls are written out in
    that format. The model's reply is then parsed back into an ordinary tool call.
    """
    request, protocol = step.request, PROTOCOLS.get(step.scope.prompt.tool_protocol)
    if protocol is None or not isinstance(request, ModelRequest):
        return await proceed(step)
    messages = as_text(request.messages, protocol)
    if not request.tools:
        return await proceed(step.changed(messages=messages))
    rules = rules_for(request, protocol)
    if messages[0]["role"] == "system":
        rules = f"{message_text(messages.pop(0))}\n\n{rules}"
    messages.insert(0, {"role": "system", "content": rules})
    reply = await proceed(step.changed(messages=messages, tools=[], tool_choice=None, output_schema=None, on_text=None))
    assert isinstance(reply, ModelReply)
    written = message_text(reply.message)
    step.notes.spans[-1].set_attribute(names.WRITTEN_REPLY, written)
    text, action = protocol.read(written, {tool.name: tool for tool in request.tools})
    if request.on_text and text:
        request.on_text(text)
    calls = [ToolCall(f"call_{uuid.uuid4().hex[:24]}", *action)] if action else []
    return dataclasses.replace(reply, message=assistant_message(text or (None if calls else ""), calls))
