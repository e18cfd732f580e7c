"""Reports as files: Markdown, HTML and JUnit XML. In each, what users wrote stays text."""
