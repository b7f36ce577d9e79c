"""What can be read from a tensor's name."""
