"""Masking, terms, filters and other work on text, with no I/O."""
