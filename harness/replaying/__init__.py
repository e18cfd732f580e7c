"""Running today's code against a recorded trace: replay, fork and diff."""
