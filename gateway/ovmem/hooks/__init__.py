"""What happens at each event of a conversation, with one adapter a host."""
