from .formats import format_of, matching_pages, write_file, write_stream
from .tables import exact_json, flat_cell, plain_rows

__all__ = ["exact_json", "flat_cell", "format_of", "matching_pages", "plain_rows", "write_file", "write_stream"]
