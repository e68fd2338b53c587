"""Saved datasets: their schema, merging and migrations."""
