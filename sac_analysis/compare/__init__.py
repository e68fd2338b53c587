"""Whether a change helped, and whether a saved verdict still holds."""
