"""Timings and long simulations. Run them as modules, from the root of a clone."""
