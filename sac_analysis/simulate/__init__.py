"""Agents with known truth, for the example, the Lab and the tests."""
