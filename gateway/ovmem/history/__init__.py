"""What was there before ovmem: transcripts, Claude Code's memory files, and the upstream plugin's work."""
