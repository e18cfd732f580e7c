"""One module a page, each with a `draw` function, and beside them the larger pieces of those pages."""
