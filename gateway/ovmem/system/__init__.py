"""Files, paths, processes and pinned packages. The handshake imports this, so it imports nothing."""
