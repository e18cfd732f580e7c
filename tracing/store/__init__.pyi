from .service import Store, find_trace, load_trace
from .writer import SpanWriter

__all__ = ["SpanWriter", "Store", "find_trace", "load_trace"]
