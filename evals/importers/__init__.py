"""Results and traces that were made elsewhere."""

from .files import Imported, import_files

__all__ = ["Imported", "import_files"]
