"""The Lab's experiments."""
