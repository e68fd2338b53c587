"""What to fix: each finding with its evidence, its size and one action."""
