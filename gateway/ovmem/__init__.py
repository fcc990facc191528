"""Long-term memory for Claude Code and OpenCode."""

__version__ = "0.1.0"
