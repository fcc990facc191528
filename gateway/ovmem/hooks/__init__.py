"""What happens at each event of a conversation, whatever its host."""
