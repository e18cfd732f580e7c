"""Find a protocol by a request's URL, or by its name. A new protocol is added to `PROTOCOLS`."""

from .anthropic_messages import AnthropicMessages
from .base import Body, WireProtocol
from .bedrock_converse import BedrockConverse
from .bedrock_embeddings import InvokeEmbeddings
from .bedrock_invoke import InvokeChat, InvokeClaude, InvokeNova
from .bedrock_prompts import PROMPT_PROTOCOLS
from .gemini import Gemini, VertexGemini
from .gemini_embeddings import GeminiEmbeddings
from .openai_chat import OpenAIChat
from .openai_embeddings import OpenAIEmbeddings
from .openai_responses import OpenAIResponses

PROTOCOLS: tuple[WireProtocol, ...] = (
    *(OpenAIChat(), OpenAIResponses(), OpenAIEmbeddings(), AnthropicMessages()),
    *(VertexGemini(), Gemini(), GeminiEmbeddings(), BedrockConverse()),
    *(
        InvokeClaude(),
        InvokeNova(),
        InvokeChat(),
        InvokeEmbeddings(),
        *PROMPT_PROTOCOLS,
    ),  # one name, told apart by body
)


def protocol_for(url: str, body: Body | None = None) -> WireProtocol | None:
    """Return the protocol of a POST to `url`, or None if it is not a model call.

    Only the end of the URL's path is checked, so the host and any path prefix do not matter. Call this first without
    `body`, so that the bodies of unrelated requests are never read. If that finds a protocol, call it again with
    `body`, which can rule the protocol out or decide between two.
    """
    path = url.partition("?")[0].rstrip("/")
    for protocol in PROTOCOLS:
        if protocol.matches(path) and (body is None or protocol.accepts(url, body)):
            return protocol
    return None


def protocol_named(name: str) -> WireProtocol | None:
    """Return the protocol with this name, or None if there is none."""
    return next((protocol for protocol in PROTOCOLS if protocol.name == name), None)
