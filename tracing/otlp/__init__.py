"""OTLP requests as spans and scores, and spans as OTLP JSON."""

from .decoded import Decoded
from .decoding import Encoding, decode_logs, decode_traces
from .to_json import encode_scores, encode_traces

__all__ = ["Decoded", "Encoding", "decode_logs", "decode_traces", "encode_scores", "encode_traces"]
