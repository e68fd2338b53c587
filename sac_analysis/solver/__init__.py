"""Arrays to a path of fits. Knows no tool name and no file."""
