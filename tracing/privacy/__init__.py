"""Keeps content and personal data out of what is stored or sent.

Start with `PrivacyFilter` in `filters.py`, which applies `PrivacyRules` (`rules.py`) to spans, scores and other
values. `redactor.py` finds and replaces private text. To add a built-in pattern, add it to `_BUILT_IN` there, and
allow its name in the `redact` setting (`core/settings.py`). `screen.py` lets the spans that hold no key skip redaction.
"""

import lazy_loader

# The names are in __init__.pyi, and each is loaded at its first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
