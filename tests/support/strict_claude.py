"""A `ModelServer` responder that enforces Claude's rule: a thinking block is valid only after the same earlier
messages.
"""

import hashlib
import json

from .model_server import failure
from .providers import claude_says

STALE = (
    "messages.{}.content.0: Invalid `signature` in `thinking` block. The block is bound to a different conversation. "
    'Remove the block, or set `thinking.block_binding.prefix_mismatch_behavior` to "drop_block".'
)


class StrictClaude:
    """Starts each reply with a thinking block. `answer(request)` gives the rest: text, or a tool's name and
    arguments.
    """

    def __init__(self, answer):
        self._answer, self.refused, self.answered = answer, [], []

    def __call__(self, request):
        for place, message in enumerate(request["messages"]):
            if any(block["signature"] != _signature(request, place) for block in thoughts_in([message])):
                self.refused.append(request)
                return failure(400, STALE.format(place))
        self.answered.append(request)
        thought = {"type": "thinking", "thinking": "Hmm.", "signature": _signature(request, len(request["messages"]))}
        if isinstance(said := self._answer(request), str):
            return claude_says(thought, said)
        use = {"type": "tool_use", "id": f"toolu_{len(self.answered)}", "name": said[0], "input": said[1]}
        return claude_says(thought, use, stop_reason="tool_use")


def thoughts_in(messages):
    return [block for message in messages for block in message["content"] if block["type"] == "thinking"]


def _signature(request, place):
    system = [block["text"] for block in request.get("system", ())]
    prefix = json.dumps([system, request.get("tools"), request["messages"][:place]], sort_keys=True)
    return hashlib.sha256(prefix.encode()).hexdigest()
