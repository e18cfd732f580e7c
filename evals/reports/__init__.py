"""The building blocks of reports, and their output formats.

A result builds a `Report`, which is a list of paragraphs and tables (`blocks`). `Reported` prints that list in a
terminal or a notebook, and `html` and `markdown` write it as a file. `figures` formats scores, costs and p-values.
The wording of each report is in the package that computes the result.
"""

import lazy_loader

# The names are listed in __init__.pyi, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
