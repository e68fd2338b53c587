"""Fitting a router to a log."""
