"""Conversations that OpenAI's Responses API stores, through `previous_response_id` or `conversation`.

The calls of one such conversation form a "chain", in which each request holds only its new messages. The provider never
sees the calls that a fork answers from the recording, so their messages are added to the next live call.
"""

import dataclasses
import uuid
from dataclasses import dataclass, field

from ...core.errors import CheckreinError
from ...core.messages import Message
from ...tracing.protocols import WireRequest
from ...tracing.sdk.hooks import HttpCall

RESPONSES = "openai-responses"
PREVIOUS, CONVERSATION = "previous_response_id", "conversation"
_MADE_UP = "resp_replay"


def made_up_id() -> str:
    """Return a new id for a reply whose real id was not recorded. No provider will recognize it."""
    return f"{_MADE_UP}{uuid.uuid4().hex}"


@dataclass(frozen=True)
class ChainEnd:
    """The state of a chain (Responses API calls that each continue the previous one) after one reply.

    Attributes:
        reply_id: The id of that reply.
        messages: The chain's messages since the task began.
        unsent: The messages at the end of `messages` that the provider has not seen.
        stored_id: The id of the latest reply that the provider has stored.
    """

    reply_id: str | None = None
    messages: list[Message] = field(default_factory=list)
    unsent: list[Message] = field(default_factory=list)
    stored_id: str | None = None


class ResponseChains:
    """Tracks one task's chains, which are sequences of Responses API calls that each continue the previous one.

    Attributes:
        own_conversations: The ids of the conversations that the task created. Any other may be a real user's.
    """

    def __init__(self) -> None:
        self.own_conversations: set[str] = set()
        self._ends: dict[str, ChainEnd] = {}  # by the id of a reply or a conversation

    def before(self, request: WireRequest) -> ChainEnd:
        """Return the state of the conversation that `request` continues. It is empty if `request` starts a new one."""
        previous = request.state.get(PREVIOUS)
        known = self._ends.get(previous or request.state.get(CONVERSATION) or "")
        return known or ChainEnd(previous, stored_id=previous)

    def outside_conversation(self, request: WireRequest) -> str | None:
        """Return the id of the request's conversation, if the task did not create it."""
        conversation = request.state.get(CONVERSATION)
        return None if conversation in self.own_conversations else conversation

    def add(self, call: HttpCall, reply_id: str | None, reply: Message, is_live: bool) -> None:
        """Remember `call`, as the agent made it, and its `reply`, so that a later request can continue from them."""
        before, conversation = self.before(call.request), call.request.state.get(CONVERSATION)
        without_instructions = {name: value for name, value in call.body.items() if name != "instructions"}
        added = [*call.protocol.read_request(call.url, without_instructions).messages, reply]
        if conversation:
            is_stored = is_live and conversation in self.own_conversations
        else:
            is_stored = not (reply_id or _MADE_UP).startswith(_MADE_UP)
        end = ChainEnd(
            reply_id,
            [*before.messages, *added],
            [] if is_stored else [*before.unsent, *added],
            reply_id if is_stored else before.stored_id,
        )
        self._ends |= {key: end for key in (reply_id, conversation) if key}

    def for_provider(self, call: HttpCall) -> HttpCall:
        """Prepare `call` for the provider, by adding the earlier messages that the provider has not seen.

        If the call names a conversation that this task did not create, that reference is removed.
        """
        before, is_outside = self.before(call.request), self.outside_conversation(call.request) is not None
        if not before.unsent and not is_outside:
            return call
        dropped = (PREVIOUS, CONVERSATION) if is_outside else (PREVIOUS,)
        body = {name: value for name, value in call.body.items() if name not in dropped}
        if PREVIOUS in call.request.state and before.stored_id:
            body[PREVIOUS] = before.stored_id
        if before.unsent:
            body["input"] = [*_items(call, before.unsent), *_listed(call, call.body.get("input") or [])]
        return dataclasses.replace(call, body=body)


def with_user_message(call: HttpCall, text: str, index: int | None) -> tuple[HttpCall, int]:
    """Insert `text` as a user message at `index` in the request body's messages. An `index` of None appends it.

    Return the new call and the index that was used.
    """
    written = call.protocol.write_request(WireRequest(call.request.model, [{"role": "user", "content": text}]))
    key = next((key for key, value in written.items() if value and isinstance(value, list)), None)
    if key is None:
        raise CheckreinError(f"--instruct needs a list of messages, and {call.request.model} takes only a prompt.")
    items = _listed(call, call.body.get(key) or [])
    index = len(items) if index is None else index
    return dataclasses.replace(call, body=call.body | {key: [*items[:index], *written[key], *items[index:]]}), index


def _items(call: HttpCall, messages: list[Message]) -> list[object]:
    return list(call.protocol.write_request(WireRequest(call.request.model, messages))["input"])


def _listed(call: HttpCall, items: object) -> list[object]:
    """Return a body's messages as a list. The Responses API also takes plain text."""
    if isinstance(items, str):
        return _items(call, [{"role": "user", "content": items}])
    return items if isinstance(items, list) else [items]
