"""What every room shares: messages, usage, errors, settings, the workspace and the backend."""

from .errors import CheckreinError

__all__ = ["CheckreinError"]
