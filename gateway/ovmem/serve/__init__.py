"""The ways in for a host: stdio, HTTP and the hook command."""
