"""Takes what the outbox holds to the server: in the background for a gateway, at once for a command."""
