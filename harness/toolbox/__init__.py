"""What a model may touch, and how it asks: MCP servers, the sandbox, allow lists and the text protocol."""
