"""The providers' wire protocols. The harness's models, the recorder and replay read and write them through here.

Start with `base.py`, which defines `WireProtocol` and the requests and replies that are the same in every protocol.
This package does no I/O, and imports only the standard library, orjson and `core`.

To add a protocol:

1. Subclass `WireProtocol` and `StreamReader` in a new module. `sse.py` handles server-sent events, and `counts.py`
reads a usage object.
2. Add an instance to `PROTOCOLS` in `registry.py`.
3. If its messages hold content that must be sent back unchanged, add a key for it to `reasoning.py`.
"""

from .base import UNREADABLE, Body, StreamReader, WireFault, WireProtocol, WireReply, WireRequest
from .reasoning import NATIVE_KEYS
from .registry import PROTOCOLS, protocol_for, protocol_named
from .sse import parse_body

__all__ = [
    "NATIVE_KEYS",
    "PROTOCOLS",
    "UNREADABLE",
    "Body",
    "StreamReader",
    "WireFault",
    "WireProtocol",
    "WireReply",
    "WireRequest",
    "parse_body",
    "protocol_for",
    "protocol_named",
]
