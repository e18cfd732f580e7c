"""Finding which part of a change made cases worse."""
