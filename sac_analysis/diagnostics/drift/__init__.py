"""Whether the use of tools changes over time."""
