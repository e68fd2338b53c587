"""A router in service: the shared core, and a file for each framework."""
