"""Our own MCP tools."""
