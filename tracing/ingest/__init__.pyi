from .batch import MAX_NESTING, MAX_RECORDS, MAX_TEXT_LENGTH, BadRecordError, DecodedBatch
from .langfuse import LangfuseExport, langfuse_score
from .otlp_json import Document, encode_scores, encode_traces, to_pairs, typed
from .pipeline import Encoding, Ingested, OtlpRequest, decode_logs, decode_traces, ingest
from .trace_files import TraceFile, read_trace_file, read_trace_rows

__all__ = [
    "MAX_NESTING",
    "MAX_RECORDS",
    "MAX_TEXT_LENGTH",
    "BadRecordError",
    "DecodedBatch",
    "Document",
    "Encoding",
    "Ingested",
    "LangfuseExport",
    "OtlpRequest",
    "TraceFile",
    "decode_logs",
    "decode_traces",
    "encode_scores",
    "encode_traces",
    "ingest",
    "langfuse_score",
    "read_trace_file",
    "read_trace_rows",
    "to_pairs",
    "typed",
]
