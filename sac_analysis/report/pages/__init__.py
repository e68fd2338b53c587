"""A module a page: results as sections."""
