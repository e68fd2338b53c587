"""A saved router: its features, scores and file. Needs NumPy only."""
