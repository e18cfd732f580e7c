"""OTLP requests as spans and scores, and spans as OTLP JSON."""

from .decoded import DecodedBatch
from .decoding import Encoding, decode_logs, decode_traces
from .to_json import encode_scores, encode_traces

__all__ = ["DecodedBatch", "Encoding", "decode_logs", "decode_traces", "encode_scores", "encode_traces"]
