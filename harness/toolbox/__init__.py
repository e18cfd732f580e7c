"""Tools, from Python functions and from MCP servers, and the checks on what goes into and comes out of them."""
