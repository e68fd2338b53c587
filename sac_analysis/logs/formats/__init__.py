"""A reader per native format. Each yields the same Episode records."""
