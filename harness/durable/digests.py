"""Digests of a request's parts, by which a resume knows that it asks what the first run asked.

They are part of the stored format: a task that waits across an upgrade must find the same ones.
"""

import json
from typing import Any

from ...core.jsontext import to_json
from ..audit import digest
from ..steps import Step, ToolRequest
from ..transcript import Transcript


def digests_of(step: Step) -> dict[str, str]:
    request = step.request
    if isinstance(request, ToolRequest):
        return {"tool": request.call.name, "arguments": digest(request.call.arguments)}
    return {
        "model": f"{request.model.provider}:{request.model.name}",
        "parameters": _short([request.params, request.tool_choice, request.output_schema]),
        "tools": _short([[tool.name, tool.description, tool.parameters] for tool in request.tools]),
        "prompt or messages": step.scope.state(Transcript).digest(request.messages),
    }


def _short(value: Any) -> str:
    """The order of a schema's keys is its library's choice, and may change with that."""
    return digest(json.dumps(json.loads(to_json(value)), sort_keys=True))[:16]
