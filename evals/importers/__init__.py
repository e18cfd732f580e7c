"""Importing results and traces that other tools produced.

`import_files` detects each file's format and stores its content. To add a result format, write a reader that returns
`Results` (or None for a file that is not its own), as `inspect_log.py` does, and call it from `files._read_document`.
Trace formats are parsed in `tracing.ingest`.
"""

from .files import Imported, import_files

__all__ = ["Imported", "import_files"]
