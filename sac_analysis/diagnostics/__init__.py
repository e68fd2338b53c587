"""Fits to evidence: conditions, stability, value, belief, drift and structure."""
