"""Writing stored traces to files, a page at a time."""
