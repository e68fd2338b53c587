"""The conditions for trusting a selection of tools."""
