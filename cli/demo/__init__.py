"""A support agent to try everything on, and a starter project."""
