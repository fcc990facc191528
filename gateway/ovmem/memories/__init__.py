"""Storing, updating, forgetting, summarising and importing."""
