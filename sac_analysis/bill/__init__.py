"""What a log cost, in money."""
