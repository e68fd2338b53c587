"""What happens when the agent misreads the kind of task."""
