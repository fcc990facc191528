"""Connects the hosts and a server, and undoes it. The doctor reads a host's files through these too."""
