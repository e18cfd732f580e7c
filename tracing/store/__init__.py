"""Spans and scores at rest. Appending imports neither DuckDB nor, for small batches, Arrow."""

from .service import Store, load_trace

__all__ = ["Store", "load_trace"]
