"""Decides what of a conversation may be kept, and saves that in the outbox."""
