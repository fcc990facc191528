"""Measurements of ovmem. docs/benchmarks.md has the commands and the method."""
