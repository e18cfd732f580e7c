"""What every room shares: messages, usage, errors, settings, the workspace and the backend."""
