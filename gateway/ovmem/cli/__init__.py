"""The commands, for a person."""
