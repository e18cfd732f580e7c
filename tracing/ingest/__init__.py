"""Turns OTLP requests, trace files and the SDK's spans into redacted rows for the store.

Start with `ingest` in `pipeline.py`, which everything that is stored passes through. `otlp_protobuf.py` and
`otlp_json.py` decode requests into a `DecodedBatch` (`batch.py`), which validates ids and enforces the limits.

`trace_files.py` recognizes a file by its content. Every JSON format is first converted to OTLP JSON, so that one
decoder validates them all. To add a file format, write a module like `jaeger.py`, with one function that recognizes
the format and a `to_otlp` function. Call both from `_read_all` in `trace_files.py`.
"""

import lazy_loader

# The names are in __init__.pyi, and each is loaded at its first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
