"""The conditions under which the group lasso recovers the true set of tools."""
