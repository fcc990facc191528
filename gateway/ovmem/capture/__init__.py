"""Turns a conversation into queued messages and a diary entry."""
