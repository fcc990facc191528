"""Sessions condensed by the host's own model, for a user who has turned that on."""
