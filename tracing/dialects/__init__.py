"""Reads spans from any instrumentation. A dialect is the set of attribute names that one instrumentation uses.

Dialects are entries in tables, and not classes. To add one:

1. In `tables.py`, add its names for a span's kind, model, user and so on, and for its inputs, outputs and messages.
2. In `usage_tables.py`, add where it puts token counts, and any count that it is known to get wrong.
3. Raise `DIALECT_VERSION` in `tracing/rows.py`, so that stored spans are read again.
4. Add a span of that dialect to `tests/tracing/dialects/test_dialects.py`.

`facts.py` reads a span's typed columns by those tables, `usage.py` its token counts, `content.py` its messages,
`documents.py` what it retrieved, and `evaluations.py` any scores that it carries.
"""

import lazy_loader

# The names are in __init__.pyi, and each is loaded at its first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
