"""Finds, ranks and presents memories, from the store and the server alike."""
