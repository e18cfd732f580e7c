"""The commands: each parses, calls a room and prints."""
