"""One module per page, each with a `draw()` function. To add a page, write such a module and list it in `app.PAGES`.

A page reads its state from the URL through `view`, and begins with `elements.page_header`. `runs.py` is a short
example. Pages do not import each other: a section that several of them show belongs in `panels/`.
"""
